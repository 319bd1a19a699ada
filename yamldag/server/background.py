"""An event loop in a thread of its own, so that a busy run holds up no page."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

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
