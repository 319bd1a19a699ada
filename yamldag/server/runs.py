"""Supervises the runs that the server's process executes. What is done to a run is the run service's job."""

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from yamldag.core.errors import Refused, describe_exception
from yamldag.record.database import CANCEL
from yamldag.record.events import Event
from yamldag.runtime.replay.options import ResumeOptions
from yamldag.runtime.replay.resumption import read_record
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options
from yamldag.server.history import RunHistory
from yamldag.server.metrics import Metrics
from yamldag.server.schedules import Timetable
from yamldag.server.workflows import Workflows
from yamldag.service.runs import CanceledWithoutFinally, Conflict, RunService, run_options, unanswered
from yamldag.workflow.loader import LoadedWorkflow

# The server knows only that a caller has the token.
WEB_ACTOR = "web"
# Each run holds threads and open files. Schedules, answers and cancels may exceed this limit.
MAX_LIVE_RUNS = 64
MAX_UNRECORDED_RUNS = 1000
START_WAIT_SECONDS = 5
SCHEDULE_POLL_SECONDS = 1
OWNER_POLL_SECONDS = 0.2
QUEUED = "queued"


class Unavailable(Refused):
    """The server is busy or stopping. The same request may succeed later."""


class UnrecordedRun(NamedTuple):
    """A run that is not in the journal: it is queued, waits for its planner, or never started."""

    run_id: str
    workflow: str
    status: str
    error: str | None = None


class RunSupervisor:
    """Runs sessions as tasks of `tasks`, fires the schedules, and resumes waiting runs that were answered or canceled.

    Its coroutines must run on the loop of `tasks`. Other threads may only read `live` and `unrecorded`. No task may
    raise, because that would cancel every run.
    """

    def __init__(
        self, tasks: TaskGroup, workflows: Workflows, history: RunHistory, metrics: Metrics, log: Callable[[str], None]
    ) -> None:
        self._tasks = tasks
        self._workflows = workflows
        self._history = history
        self._metrics = metrics
        self._log = log
        self._service = RunService(WEB_ACTOR, confine_to=workflows.root)
        self.timetable = Timetable(tasks, self._run_scheduled, log)
        self.live: dict[str, Session] = {}
        self.unrecorded: dict[str, UnrecordedRun] = {}
        # Held during a resume, so that a cancel can't arrive between taking the run's lock and launching it.
        self._resuming = anyio.Lock()
        self._watched: set[str] = set()
        self.stopping = anyio.Event()

    async def start_schedules(self) -> None:
        await self._check_schedules()
        self._tasks.start_soon(self._poll_schedules)

    async def stop(self, reason: str, force: bool = False) -> None:
        """Cancels the live runs and starts no more. With `force`, their `finally` nodes are canceled too."""
        async with self._resuming:
            self.stopping.set()
            self.timetable.stop()
        for session in self.live.values():
            session.cancel(reason, force=force)

    async def start(self, path: Path, inputs: Mapping[str, Any]) -> str:
        """Starts a run and returns its id. Raises Refused."""
        session = await run_sync(lambda: self._service.start(self._workflows.reload(path), run_options(inputs)))
        self._require_capacity()
        await self._launch(session)
        return session.setup.run_id

    async def resume(self, run_id: str, choices: ResumeOptions) -> None:
        def open_session() -> Session:
            with self._history.open(run_id) as (reader, run):
                if reader.has_owner(run):
                    raise Conflict(f"run {run.id} is live; wait for it, or cancel it")
                if run.status in ("succeeded", "skipped") and not (choices.rerun or choices.done):
                    raise Conflict(f"run {run.id} has ended as {run.status}, so there is nothing to resume")
                return self._service.resume(reader, run, _resume_options(), choices)

        async with self._resuming:
            self._require_capacity()
            await self._launch(await run_sync(open_session))

    async def answer(self, run_id: str, node: str, ticket: str | None, approved: bool, comment: str | None) -> None:
        """Records an answer, and resumes the run if it is waiting."""

        def record() -> None:
            with self._history.open(run_id) as (reader, run):
                self._service.answer(reader, run, node, approved, comment, exact=True, ticket=ticket)

        await run_sync(record)
        try:
            await self._ensure_delivery(run_id)
        except Refused as refusal:
            raise Conflict(f"the answer is recorded, but this server can't resume the run: {refusal}") from None

    async def cancel(self, run_id: str) -> None:
        def record() -> None:
            with self._history.open(run_id) as (reader, run):
                self._service.cancel(reader, run)

        async with self._resuming:
            if session := self.live.get(run_id):
                session.cancel(f"the run was canceled by {WEB_ACTOR}")
                if run_id in self.unrecorded:
                    return
            try:
                await run_sync(record)
            except Conflict:
                if not session:  # Otherwise it is this request that has just ended the run.
                    raise
        await self._ensure_delivery(run_id)

    def _require_running(self) -> None:
        if self.stopping.is_set():
            raise Unavailable("the server is stopping")

    def _require_capacity(self) -> None:
        self._require_running()
        if len(self.live) >= MAX_LIVE_RUNS:
            raise Unavailable(f"{MAX_LIVE_RUNS} runs are live, which is the limit; try again when some have ended")

    async def _launch(self, session: Session) -> None:
        """Runs the session in the background. Returns once it is in the journal, is queued, or has ended."""
        began = anyio.Event()

        async def execute() -> None:
            await self._execute(session)
            began.set()

        session.listeners.append(lambda _: began.set())
        self._register(session)
        self._tasks.start_soon(execute)
        with anyio.move_on_after(START_WAIT_SECONDS):
            await began.wait()

    def _register(self, session: Session) -> None:
        self._require_running()
        run_id = session.setup.run_id

        def on_event(event: Event) -> None:
            if event.kind == "run_started":
                del self.unrecorded[run_id]

        self.live[run_id] = session
        if not session.record.head["run_id"]:
            self.unrecorded[run_id] = UnrecordedRun(run_id, session.loaded.workflow.name, QUEUED)
        session.listeners += [partial(self._metrics.count_event, session.record), on_event]

    async def _execute(self, session: Session) -> None:
        run_id, name, began = session.setup.run_id, session.loaded.workflow.name, time.monotonic()
        try:
            report = await session.run()
            status, error = str(report.status), report.error
        except BaseException as problem:  # Even SystemExit or a stray CancelledError must end only this run.
            cause = str(problem) if isinstance(problem, Refused) else describe_exception(problem)
            status, error = "failed", session.setup.vault.mask(cause)
        del self.live[run_id]
        self._metrics.count_run(name, status, time.monotonic() - began)
        self._log(f"run {run_id} of {name}: {status}" + (f": {error.splitlines()[0]}" if error else ""))
        if run_id in self.unrecorded:
            self.unrecorded[run_id] = UnrecordedRun(run_id, name, status, error)
        if len(self.unrecorded) > MAX_UNRECORDED_RUNS:
            self.unrecorded.pop(next((each for each in self.unrecorded if each not in self.live), ""), None)

    async def _poll_schedules(self) -> None:
        while not self.stopping.is_set():
            with anyio.move_on_after(SCHEDULE_POLL_SECONDS):
                await self.stopping.wait()
                return
            await self._check_schedules()

    async def _check_schedules(self) -> None:
        try:
            entries = await run_sync(self._workflows.current)
            self.timetable.tick([each.loaded for each in entries if each.loaded and not each.errors], datetime.now(UTC))
        except Exception as problem:
            self._log(f"the schedules could not be checked: {describe_exception(problem)}")

    async def _run_scheduled(self, known: LoadedWorkflow, options: Options) -> None:
        path = known.workflow.path
        assert path
        # A schedule's inputs come from the workflow's file, so they are not confined to the project.
        session = await run_sync(lambda: RunService().start(self._workflows.reload(path), options))
        self._register(session)
        await self._execute(session)

    async def _ensure_delivery(self, run_id: str) -> None:
        """Makes sure that a run acts on a recorded answer or cancel request.

        A live run does so itself, unless it becomes `waiting` at that very moment, so it is watched until it stops.
        """
        if not await self._resume_unless_live(run_id) and run_id not in self._watched:
            self._watched.add(run_id)
            self._tasks.start_soon(self._watch, run_id)

    async def _watch(self, run_id: str) -> None:
        try:
            while not await self._resume_unless_live(run_id):
                await anyio.sleep(OWNER_POLL_SECONDS)
        except Unavailable:
            pass
        except Exception as problem:
            self._log(f"run {run_id} can't be resumed: {problem}")
        self._watched.remove(run_id)

    async def _resume_unless_live(self, run_id: str) -> bool:
        """Returns False if the run is live."""

        def is_live() -> bool:
            with self._history.open(run_id) as (reader, run):
                return reader.is_live(run)

        async with self._resuming:
            self._require_running()
            if run_id in self.live or await run_sync(is_live):
                return False
            if session := await run_sync(self._session_for_pending_request, run_id):
                await self._launch(session)
            return True

    def _session_for_pending_request(self, run_id: str) -> Session | None:
        """Returns a session if the run is waiting and has not yet acted on an answer or a cancel request."""
        with self._history.open(run_id) as (reader, run):
            if run.status != "waiting":
                return None
            answers, record = reader.answers(run), read_record(reader, run)
            if CANCEL in answers:
                try:
                    return self._service.resume_to_cancel(reader, run, _resume_options())
                except CanceledWithoutFinally as reason:
                    self._log(f"run {run.id} is canceled without its finally nodes: {reason}")
            elif len(unanswered(record, answers)) < len(unanswered(record, {})):
                return self._service.resume(reader, run, _resume_options(), ResumeOptions(continues=True))
            return None


def _resume_options() -> Options:
    """A resumed run queues behind a live run of its workflow, because skipping it would drop the user's request."""
    return run_options(waits_its_turn=True)
