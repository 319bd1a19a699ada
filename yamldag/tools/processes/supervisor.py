"""Owns the processes of one run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio

from yamldag.core.errors import CallError
from yamldag.tools.processes.child import Child
from yamldag.tools.processes.command import Command, start_failure
from yamldag.tools.processes.pipes import Outlet, Sink
from yamldag.tools.processes.trees import PAUSE, Tree, press_all
from yamldag.tools.processes.watchdog import Watchdog


class Supervisor:
    def __init__(self) -> None:
        self._watchdog: Watchdog | None = None
        self._abandoned: set[Outlet] = set()
        self._ending: dict[Tree, asyncio.Event] = {}

    async def run(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        """Run a command, and return its exit code or, negated, the signal that ended it.

        A cancellation, or an error from a sink, ends the process and all that it started before it is passed on.
        """
        child = Child()
        try:
            watchdog = self._running_watchdog()
            child.start(command, stdout, stderr, watchdog)
        except (OSError, ValueError, CallError) as error:
            for outlet in child.release():
                outlet.close()
            raise error if isinstance(error, CallError) else start_failure(error, command) from None
        try:
            return await child.wait()
        except BaseException:
            await self._end(child)
            raise
        finally:
            watchdog.forget(child.process.pid)
            for outlet in child.release():
                self._abandoned.add(outlet)
                outlet.abandon(partial(self._abandoned.discard, outlet))

    def close(self) -> None:
        for outlet in self._abandoned:
            outlet.close()
        if self._watchdog:
            self._watchdog.close()

    def _running_watchdog(self) -> Watchdog:
        self._watchdog = self._watchdog or Watchdog()
        self._watchdog.ensure_running()
        return self._watchdog

    async def _end(self, child: Child) -> None:
        if not self._ending:
            asyncio.get_running_loop().call_soon(self._press)
        gone = self._ending[Tree(child.process.pid, child.mark)] = asyncio.Event()
        try:
            await _wait_shielded(gone)
        finally:
            child.reap()

    def _press(self) -> None:
        """One round serves every tree, so that canceling many calls does not list the processes once for each."""
        for tree in press_all(list(self._ending)):
            self._ending.pop(tree).set()
        if self._ending:
            asyncio.get_running_loop().call_later(PAUSE, self._press)


@asynccontextmanager
async def supervising() -> AsyncIterator[Supervisor]:
    supervisor = Supervisor()
    try:
        yield supervisor
    finally:
        supervisor.close()


async def _wait_shielded(event: asyncio.Event) -> None:
    """Anyio's shield does not hold off asyncio's own cancellation, which is put off until the wait is over."""
    cancellation = None
    with anyio.CancelScope(shield=True):
        while not event.is_set():
            try:
                await event.wait()
            except asyncio.CancelledError as error:
                cancellation = error
    if cancellation:
        raise cancellation
