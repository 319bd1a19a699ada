"""The runs that this process owns."""

import asyncio
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.core.errors import Refused, describe_exception
from yamldag.core.states import UNENDED_RUN
from yamldag.record.database import CANCEL
from yamldag.record.events import Event
from yamldag.record.reader import Reader, RunRow
from yamldag.runtime.replay.options import ResumeOptions
from yamldag.runtime.replay.resumption import abandon, read_record, resume_session
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options
from yamldag.server.errors import Conflict, Unavailable
from yamldag.server.history import WEB, History, web_answer
from yamldag.server.metrics import Metrics
from yamldag.server.schedules import Timetable
from yamldag.server.workflows import Workflows
from yamldag.service.files import confined_inputs
from yamldag.service.loading import toolbox
from yamldag.service.runs import EXTENSIONS, unanswered
from yamldag.workflow.loader import LoadedWorkflow

# Each holds threads and files open. Schedules, answers and cancels are not held to it.
MOST_AT_ONCE = 64
START_PATIENCE = 5
REMEMBERED = 1000
QUEUED = "queued"


class Standing(NamedTuple):
    """Of a run that the journal does not hold: it waits for its turn or its planner, or it never began."""

    run_id: str
    workflow: str
    status: str
    error: str | None = None


class Runs:
    """It lives on the background loop. Other threads may only read `live` and `unrecorded`."""

    def __init__(self, metrics: Metrics, say: Callable[[str], None]) -> None:
        self._metrics = metrics
        self._say = say
        self._is_closing = False
        self.live: dict[str, Session] = {}
        self.unrecorded: dict[str, Standing] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def require_open(self) -> None:
        if self._is_closing:
            raise Unavailable("the server is stopping")

    def require_room(self) -> None:
        self.require_open()
        if len(self.live) >= MOST_AT_ONCE:
            raise Unavailable(f"{MOST_AT_ONCE} runs are live, which is the most; try again when some have ended")

    async def begin(self, session: Session) -> None:
        """Returns once the run shows in the journal, or is known to be held up."""
        has_news = asyncio.Event()
        session.listeners.append(lambda _: has_news.set())
        self.launch(session).add_done_callback(lambda _: has_news.set())
        waiter = asyncio.ensure_future(has_news.wait())
        await asyncio.wait([waiter], timeout=START_PATIENCE)
        waiter.cancel()

    def launch(self, session: Session) -> asyncio.Task[None]:
        self.require_open()
        run_id = session.setup.run_id
        self.live[run_id] = session
        if not session.record.head["run_id"]:
            self.unrecorded[run_id] = Standing(run_id, session.loaded.workflow.name, QUEUED)
        session.listeners += [partial(self._metrics.count_event, session.record), partial(self._note_start, run_id)]
        task = asyncio.ensure_future(self._conduct(session))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self, reason: str, force: bool) -> None:
        """Cancel them all, and wait until they have ended."""
        self._is_closing = True
        for session in self.live.values():
            session.cancel(reason, force=force)
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _note_start(self, run_id: str, event: Event) -> None:
        if event.kind == "run_started":
            del self.unrecorded[run_id]

    async def _conduct(self, session: Session) -> None:
        run_id, name, began = session.setup.run_id, session.loaded.workflow.name, time.monotonic()
        try:
            status, error = await _outcome(session)
        finally:
            del self.live[run_id]
        self._metrics.count_run(name, status, time.monotonic() - began)
        self._say(f"run {run_id} of {name}: {status}" + (f": {error.splitlines()[0]}" if error else ""))
        if run_id in self.unrecorded:
            self.unrecorded[run_id] = Standing(run_id, name, status, error)
        if len(self.unrecorded) > REMEMBERED:
            del self.unrecorded[next(each for each in self.unrecorded if each not in self.live)]


async def _outcome(session: Session) -> tuple[str, str | None]:
    """Whatever befalls one run, the others go on."""
    try:
        report = await session.run()
    except Exception as fault:
        return "failed", session.setup.vault.mask(
            str(fault) if isinstance(fault, Refused) else describe_exception(fault)
        )
    return report.status, report.error


# What people and the clock ask of runs. Its coroutines belong on the background loop.


TICK_SECONDS = 1
FOLLOW_EVERY = 0.2


class RunService:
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
            self.timetable.tick([each.loaded for each in entries if each.loaded and not each.errors], now)
        except Exception as fault:  # The clock must outlive it.
            self._say(f"the schedules could not be looked at: {describe_exception(fault)}")

    async def _run_scheduled(self, known: LoadedWorkflow, options: Options) -> None:
        assert known.workflow.path
        loaded = await asyncio.to_thread(self._workflows.load_afresh, known.workflow.path)
        await self._runs.launch(await asyncio.to_thread(Session, loaded, options))

    def _new_session(self, path: Path, inputs: Mapping[str, Any]) -> Session:
        loaded = self._workflows.load_afresh(path)
        return Session(loaded, Options(confined_inputs(loaded.workflow, inputs, self._root), extensions=EXTENSIONS))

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
        return resume_session(
            reader, run, toolbox(), Options(waits_its_turn=True, extensions=EXTENSIONS), word, reload=None
        )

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
