"""Manages a session's files in the state folder: its locks, its scratch folder and its journal."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from yamldag.core.errors import CallError
from yamldag.record.database import JournalError, journal_errors
from yamldag.record.events import NOTICE, RunEnded, RunStarted, Stored
from yamldag.record.fold import RunRecord
from yamldag.record.folder import Lock, commands_lock
from yamldag.record.writer import Writer, record_skip
from yamldag.report.statistics import summarize, usual_durations
from yamldag.runtime.node_run import digest
from yamldag.runtime.replay.origin import RunSource, stored_form
from yamldag.runtime.run import Run, RunState
from yamldag.runtime.setup import Options, Setup
from yamldag.runtime.workers import Threads
from yamldag.workflow.loader import LoadedWorkflow

if TYPE_CHECKING:
    from yamldag.runtime.replay.planning import Resumption

QUEUE_POLL_SECONDS = 0.05


class RunStorage:
    _origin: RunSource

    def __init__(self, loaded: LoadedWorkflow, options: Options, setup: Setup, owner_lock: Lock | None) -> None:
        self._loaded = loaded
        self._options = options
        self.setup = setup
        self._is_resume = owner_lock is not None
        self._owner_lock = owner_lock or Lock(setup.state, setup.run_id)
        self._commands_lock = commands_lock(setup.state, setup.run_id)
        # The `overlap` locks of the run's workflow and of its child workflows.
        self._overlap_locks: set[Lock] = set()
        self.history: dict[str, float] = {}
        self.threads = Threads()
        self.journal: Writer | None = None

    async def take_overlap_lock(self, is_canceled: Callable[[], bool], notify: Callable[[str], None]) -> bool:
        """Applies `overlap`, and returns whether the run may start."""
        overlap, identity = self._loaded.workflow.overlap, self._loaded.workflow.identity
        with journal_errors(self.setup.state):
            # Ending a waiting run adds no work that could overlap.
            if overlap == "allow" or (self._is_resume and is_canceled()) or self.try_lock(identity):
                return True
            if overlap == "skip" and not self._options.waits_its_turn:
                return False
            notify(f"waiting for the live run of {self._loaded.workflow.name} to end")
            while not is_canceled():
                await anyio.sleep(QUEUE_POLL_SECONDS)
                if self.try_lock(identity):
                    return True
        return False

    def try_lock(self, identity: str) -> Callable[[], None] | None:
        """Returns a function that releases the lock, or None if it is taken. Raises OSError."""
        lock = Lock(self.setup.state, f"workflow-{digest(identity)}")
        if not lock.take():
            return None
        self._overlap_locks.add(lock)

        def release() -> None:
            self._overlap_locks.discard(lock)
            lock.release()

        return release

    def locks_for_commands(self) -> list[int]:
        """Returns the descriptors that commands inherit, so that the locks outlive this process if it is killed."""
        return [lock.descriptor for lock in (self._commands_lock, *self._overlap_locks) if lock.descriptor is not None]

    async def open(self, head: RunStarted, loaded: LoadedWorkflow, origin: RunSource) -> None:
        self._loaded, self._origin = loaded, origin
        if self._options.journal or self._needs_scratch_folder():
            await self.threads.run(self._open, head)

    def store_patched(self, loaded: LoadedWorkflow) -> None:
        """Stores the patched workflow, so that a resume need not ask the planner again."""
        self._loaded = loaded
        if self.journal:
            self.journal.replace_origin(self._stored_origin())

    async def record_skip(self, head: RunStarted, reason: str) -> None:
        if self._options.is_scheduled:
            await self.threads.run(record_skip, self.setup.state, self._entry(head), reason)

    def _entry(self, head: RunStarted) -> dict[str, str]:
        scheduled = {"scheduled": str(int(self.setup.time.timestamp()))} if self._options.is_scheduled else {}
        facts = {"run_id": head["run_id"], "workflow": head["workflow"], "started": head["started"]}
        return {**facts, **scheduled, "identity": self._loaded.workflow.identity}

    def _needs_scratch_folder(self) -> bool:
        return self._loaded.requirements.scratch_folder or bool(self._loaded.workflow.planner.replan)

    def _stored_origin(self) -> dict[str, Any]:
        loaded, setup = self._loaded, self.setup
        try:
            origin = self._origin._replace(request=loaded.request)
            return stored_form(origin, loaded, setup.state, partial(setup.store.pack, vault=setup.opened.vault))
        except CallError:
            raise JournalError("the inputs are too large to store; put the data in a file, and pass its path") from None

    def _open(self, head: RunStarted) -> None:
        workflow, options, setup = self._loaded.workflow, self._options, self.setup
        with journal_errors(setup.state):
            if not self._is_resume:
                self._owner_lock.take(timeout=1)
            self._commands_lock.take(timeout=1)
            if self._needs_scratch_folder():
                setup.state.make("runs", setup.run_id, "scratch")
            if not options.journal:
                return
            origin = self._stored_origin()
        assert setup.store.keyring
        self.journal = Writer(setup.state, self._entry(head), origin, setup.store.keyring, self.threads.run)
        if workflow.size > (options.concurrency or workflow.concurrency) or workflow.pools:
            self.history = usual_durations(self.journal.recent_summaries())

    def attach(self, state: RunState, record: RunRecord, resumption: "Resumption | None") -> None:
        """Makes a journal failure stop the run, and stores what a resume has decided."""
        if not (journal := self.journal):
            return

        def stop_starting(failure: JournalError) -> None:
            state.journal_error = state.journal_error or str(failure)

        journal.commits.on_failure = stop_starting
        record.release_reservations = journal.release_reservations
        if resumption:
            self.store_patched(self._loaded)
            for key, token, output in resumption.keys:
                if output:
                    journal.finish(key, token, output, is_raw=False)
                else:
                    journal.release_key(key, token, None)

    def save_state(self, run: Run, values: Mapping[str, Stored], ended: RunEnded) -> None:
        """Queues the workflow's next `state`. Emit `ended` before any `await`, so that both share a transaction."""
        assert self.journal and self._origin.state
        identity, version = self._loaded.workflow.identity, self._origin.state["version"]
        if self.journal.is_state_superseded(identity, version):
            message = "this run's state was not saved, since a later run or `yamldag state --set` has changed it"
            run.emit(None, NOTICE({"message": message}))
        else:
            self.journal.save_state(identity, values, version)
            ended["state"] = values

    async def end(self, state: RunState, record: RunRecord) -> None:
        if self.journal:
            try:
                await self.journal.end(record.status, record.wall, record.error, record.has_doubt, summarize(record))
            except JournalError as failure:
                record.status, record.error = "failed", state.journal_error or str(failure)

    async def close(self) -> None:
        try:
            if self.journal:
                await self.journal.commits.drain()
                await self.threads.run(self.journal.close)
        finally:
            self.threads.close()
            for lock in (*self._overlap_locks, self._commands_lock, self._owner_lock):
                lock.release()
