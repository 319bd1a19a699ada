"""What people and the clock ask of runs. Its coroutines belong on the background loop."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from yamldag.core.errors import Refused, describe_exception
from yamldag.core.states import UNENDED_RUN
from yamldag.record.database import CANCEL
from yamldag.record.reader import Reader, RunRow
from yamldag.runtime.replay.options import ResumeOptions
from yamldag.runtime.replay.resumption import abandon, read_record, resume_session
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options
from yamldag.server.errors import Conflict
from yamldag.server.history import WEB, History, web_answer
from yamldag.server.runs import Runs
from yamldag.server.schedules import Timetable
from yamldag.server.workflows import Workflows
from yamldag.service.confinement import confined_inputs
from yamldag.service.history import unanswered
from yamldag.service.loading import toolbox
from yamldag.workflow.loader import Admitted

TICK_SECONDS = 1
FOLLOW_EVERY = 0.2


class Conductor:
    def __init__(
        self, root: Path, workflows: Workflows, history: History, runs: Runs, say: Callable[[str], None]
    ) -> None:
        self._root = root
        self._workflows = workflows
        self._history = history
        self._runs = runs
        self._say = say
        self.timetable = Timetable(self._run_scheduled, say)
        # Held while a stored run is being taken over, so that a cancel can't fall between its lock and its launch.
        self._taking_over = asyncio.Lock()
        self._clock: asyncio.Task[None] | None = None
        self._followers: dict[str, asyncio.Task[None]] = {}

    async def open(self) -> None:
        await self._tick()
        self._clock = asyncio.ensure_future(self._keep_time())

    async def close(self, reason: str, force: bool = False) -> None:
        async with self._taking_over:
            for task in filter(None, (self._clock, *self._followers.values())):
                task.cancel()
            self.timetable.stop()
        await self._runs.close(reason, force)
        await self.timetable.settled()

    async def start(self, path: Path, inputs: Mapping[str, Any]) -> str:
        """Gives the run's id. Raises Refused."""
        session = await asyncio.to_thread(self._new_session, path, inputs)
        self._runs.require_room()
        await self._runs.begin(session)
        return session.setup.run_id

    async def resume(self, run_id: str, word: ResumeOptions) -> None:
        async with self._taking_over:
            self._runs.require_room()
            await self._runs.begin(await asyncio.to_thread(self._resumed_session, run_id, word))

    async def answer(self, run_id: str, node: str, ticket: str | None, approved: bool, comment: str | None) -> None:
        """A waiting run then goes on by itself."""
        await asyncio.to_thread(self._history.answer, run_id, node, ticket, approved, comment)
        try:
            await self._see_through(run_id)
        except Refused as refusal:
            raise Conflict(f"the answer is recorded, but the run can't go on from here: {refusal}") from None

    async def cancel(self, run_id: str) -> None:
        async with self._taking_over:
            if session := self._runs.live.get(run_id):
                session.cancel(f"the run was canceled by {WEB}")
            if run_id in self._runs.unrecorded and session:
                return
            await asyncio.to_thread(self._ask_to_cancel, run_id, is_ours=bool(session))
        await self._see_through(run_id)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self._tick()

    async def _tick(self) -> None:
        try:
            entries = await asyncio.to_thread(self._workflows.current)
            now = datetime.now(UTC)
            self.timetable.tick([each.admitted for each in entries if each.admitted and not each.errors], now)
        except Exception as fault:  # The clock must outlive it.
            self._say(f"the schedules could not be looked at: {describe_exception(fault)}")

    async def _run_scheduled(self, known: Admitted, options: Options) -> None:
        assert known.workflow.path
        admitted = await asyncio.to_thread(self._workflows.admit_afresh, known.workflow.path)
        await self._runs.launch(await asyncio.to_thread(Session, admitted, options))

    def _new_session(self, path: Path, inputs: Mapping[str, Any]) -> Session:
        admitted = self._workflows.admit_afresh(path)
        return Session(admitted, Options(confined_inputs(admitted.workflow, inputs, self._root)))

    def _resumed_session(self, run_id: str, word: ResumeOptions) -> Session:
        with self._history.opened(run_id) as (reader, run):
            if reader.has_owner(run):
                raise Conflict(f"run {run.id} is live; wait for it, or cancel it")
            if run.status in ("succeeded", "skipped") and not (word.rerun or word.done):
                raise Conflict(f"run {run.id} has ended as {run.status}, so there is nothing to go on with")
            return self._take_over(reader, run, word)

    def _take_over(self, reader: Reader, run: RunRow, word: ResumeOptions) -> Session:
        """It queues behind a live run of its workflow, since being skipped would drop a person's word."""
        if run.status != "skipped":
            self._history.require_own(reader, run)
        return resume_session(reader, run, toolbox(), Options(waits_its_turn=True), word, reload=None)

    def _ask_to_cancel(self, run_id: str, is_ours: bool) -> None:
        with self._history.opened(run_id) as (reader, run):
            if run.status in UNENDED_RUN:
                reader.record_answers(run, {CANCEL: web_answer(False)})
            elif not is_ours:
                raise Conflict(f"run {run.id} has already ended as {run.status}")

    async def _see_through(self, run_id: str) -> None:
        """A live run acts on a person's word itself, unless it comes to wait at that very moment."""
        if not await self._go_on_if_let_go(run_id) and run_id not in self._followers:
            self._followers[run_id] = asyncio.ensure_future(self._follow(run_id))

    async def _follow(self, run_id: str) -> None:
        try:
            while not await self._go_on_if_let_go(run_id):
                await asyncio.sleep(FOLLOW_EVERY)
        except Refused as refusal:
            self._say(f"run {run_id} can't go on: {refusal}")
        finally:
            del self._followers[run_id]

    async def _go_on_if_let_go(self, run_id: str) -> bool:
        """Gives False while the run has an owner."""
        async with self._taking_over:
            self._runs.require_open()
            if run_id in self._runs.live or await asyncio.to_thread(self._is_live, run_id):
                return False
            if session := await asyncio.to_thread(self._session_for_word, run_id):
                await self._runs.begin(session)
            return True

    def _is_live(self, run_id: str) -> bool:
        with self._history.opened(run_id) as (reader, run):
            return reader.is_live(run)

    def _session_for_word(self, run_id: str) -> Session | None:
        """For a waiting run with a request to cancel, or an answer, that it has not acted on."""
        with self._history.opened(run_id) as (reader, run):
            if run.status != "waiting":
                return None
            answers, record = reader.answers(run), read_record(reader, run)
            if CANCEL in answers:
                return self._session_to_cancel(reader, run)
            is_answered = len(unanswered(record, answers)) < len(unanswered(record, {}))
            return self._take_over(reader, run, ResumeOptions(continues=True)) if is_answered else None

    def _session_to_cancel(self, reader: Reader, run: RunRow) -> Session | None:
        try:
            return self._take_over(reader, run, ResumeOptions(cancel=True))
        except Refused as refusal:
            abandon(reader, run)
            self._say(f"run {run.id} is canceled without its finally nodes: {refusal}")
            return None
