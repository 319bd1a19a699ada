"""Blocking conversations with a server, which a timeout or cancel breaks off."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import anyio

from yamldag.core.errors import CallError
from yamldag.core.tool import Context

T = TypeVar("T")
GRACE_SECONDS = 2.0
PAUSE_SECONDS = 0.05


class Brake:
    """The work sets `interrupt` to whatever breaks off its present wait, from another thread."""

    def __init__(self) -> None:
        self.interrupt: Callable[[], object] = lambda: None
        self._pulled = False
        self._ended = threading.Event()

    def check(self) -> None:
        """Call it before each step that takes effect."""
        if self._pulled:
            raise CallError("interrupted", "the call was cut off")

    def pull(self) -> None:
        self._pulled = True
        threading.Thread(target=self._keep_interrupting, name="yamldag-brake", daemon=True).start()

    def guard(self, work: Callable[["Brake"], T]) -> T:
        try:
            return work(self)
        finally:
            self._ended.set()

    def _keep_interrupting(self) -> None:
        # One that arrives just before the work's next step does nothing.
        while True:
            with suppress(Exception):  # The connection may have closed meanwhile.
                self.interrupt()
            if self._ended.wait(PAUSE_SECONDS):
                return


async def in_stoppable_thread(work: Callable[[Brake], T], context: Context) -> T:
    """Work that stops when it is told to leaves no thread behind, so its call may be retried."""
    brake = Brake()
    task: asyncio.Future[T] = asyncio.ensure_future(context.in_thread(brake.guard, work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        brake.pull()
        with anyio.CancelScope(shield=True), suppress(Exception):
            await asyncio.wait_for(task, GRACE_SECONDS)
        raise
