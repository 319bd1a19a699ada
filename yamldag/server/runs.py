"""The runs that this process owns."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from yamldag.core.errors import Refused, describe_exception
from yamldag.record.events import Event
from yamldag.runtime.session import Session
from yamldag.server.errors import Unavailable
from yamldag.server.metrics import Metrics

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
            self.unrecorded[run_id] = Standing(run_id, session.admitted.workflow.name, QUEUED)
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
        run_id, name, began = session.setup.run_id, session.admitted.workflow.name, time.monotonic()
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
