"""All that a request's handler works with."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from yamldag.server.history import History
from yamldag.server.metrics import Metrics
from yamldag.server.runs import Runs, RunService
from yamldag.server.workflows import Entry, Workflows

# An event loop in a thread of its own, so that a busy run holds up no page.


T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        # A tool that never gives the loop back must not keep the process from ending.
        threading.Thread(target=self._run, name="runs", daemon=True).start()

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """The work goes on even if its caller is canceled, since half a resume would keep the run's lock."""
        return await asyncio.shield(asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop)))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self) -> None:
        """A task that a tool has started may call `sys.exit`, which must not end the other runs."""
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                return self._loop.run_forever()


class AppContext:
    """`say` writes a line of the server's log."""

    def __init__(self, root: Path, say: Callable[[str], None]) -> None:
        self.root = root
        self.say = say
        self.background = Background()
        self.metrics = Metrics()
        self.workflows = Workflows(root, say)
        self.history = History(root, self.workflows)
        self.runs = Runs(self.metrics, say)
        self.run_service = RunService(root, self.workflows, self.history, self.runs, say)

    def next_time(self, entry: Entry) -> datetime | None:
        return None if entry.errors else self.run_service.timetable.next_time(entry.path)


SITE = web.AppKey("site", AppContext)
