"""The state that request handlers share, and the thread in which runs execute."""

# anyio can't restart an event loop that SystemExit has interrupted, so the runs' loop is made with asyncio.
import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import anyio
from aiohttp import web
from anyio.from_thread import BlockingPortal

from yamldag.server.history import RunHistory
from yamldag.server.metrics import Metrics
from yamldag.server.runs import RunSupervisor
from yamldag.server.workflows import WorkflowEntry, Workflows

T = TypeVar("T")
Args = TypeVarTuple("Args")


class AppContext:
    """Runs have their own event loop and thread, so that a busy run delays no page. `log` writes one log line."""

    def __init__(self, root: Path, log: Callable[[str], None]) -> None:
        self.root = root
        self.log = log
        self.metrics = Metrics()
        self.workflows = Workflows(root, log)
        self.history = RunHistory(self.workflows)
        self._unlimited = anyio.CapacityLimiter(math.inf)
        started: Future[tuple[BlockingPortal, RunSupervisor]] = Future()
        # A daemon, so that a tool that blocks the loop can't keep the process alive.
        threading.Thread(target=_run_forever, args=(self._supervise(started),), name="runs", daemon=True).start()
        self._portal, self.runs = started.result()

    async def call(self, function: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Calls `function` on the runs' loop. It is never canceled: an interrupted resume would keep the run's lock."""
        return await anyio.to_thread.run_sync(lambda: self._portal.call(function, *args), limiter=self._unlimited)

    async def stop_runs(self, reason: str) -> None:
        """Cancels the live runs and waits until they have ended."""

        async def stop() -> None:
            await self.runs.stop(reason)
            await self._stopped.wait()

        await self.call(stop)

    def next_time(self, entry: WorkflowEntry) -> datetime | None:
        """Returns when the workflow's schedule fires next."""
        return None if entry.errors else self.runs.timetable.next_time(entry.path)

    async def _supervise(self, started: Future[tuple[BlockingPortal, RunSupervisor]]) -> None:
        self._stopped = anyio.Event()
        async with BlockingPortal() as portal:
            async with anyio.create_task_group() as tasks:
                supervisor = RunSupervisor(tasks, self.workflows, self.history, self.metrics, self.log)
                started.set_result((portal, supervisor))
                await supervisor.stopping.wait()
            self._stopped.set()
            await portal.sleep_until_stopped()  # Late requests still get their 503.


CONTEXT = web.AppKey("context", AppContext)


def _run_forever(main: Coroutine[None, None, None]) -> None:
    loop = asyncio.new_event_loop()
    task = loop.create_task(main)
    while not task.done():
        # A task that a tool has started may call `sys.exit`, which must not end the other runs.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
