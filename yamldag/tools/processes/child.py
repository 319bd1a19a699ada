"""One running process: its pipes, and the wait for its end."""

import asyncio
import os
import subprocess
import threading
from contextlib import ExitStack, suppress

from yamldag.tools.processes.command import Command, Process, start
from yamldag.tools.processes.pipes import Inlet, Outlet, Sink
from yamldag.tools.processes.trees import new_mark
from yamldag.tools.processes.watchdog import Watchdog

# How long after the exit a pipe may still deliver: enough for `exec > >(tee log)` to catch up.
LINGER = 0.2


class Child:
    process: Process

    def __init__(self) -> None:
        self.mark = new_mark()
        self._afterwards = ExitStack()
        self._outlets: list[Outlet] = []
        self._inlet: Inlet | None = None
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[int] = self._loop.create_future()
        self._pidfd: int | None = None
        self._linger: asyncio.TimerHandle | None = None

    def start(self, command: Command, stdout: Sink, stderr: Sink, watchdog: Watchdog) -> None:
        with ExitStack() as far_ends:
            for sink in (stdout, stderr):
                self._outlets.append(Outlet(sink, self._check, self._fail))
                far_ends.callback(os.close, self._outlets[-1].far_end)
            stdin = subprocess.DEVNULL if command.stdin is None else command.stdin
            if not isinstance(stdin, int):
                self._inlet = Inlet(stdin, self._fail)
                stdin = self._inlet.far_end
                far_ends.callback(os.close, stdin)
            streams = (stdin, self._outlets[0].far_end, self._outlets[1].far_end)
            self.process = start(command, streams, watchdog, self.mark, self._afterwards)

    async def wait(self) -> int:
        """The exit status, once the output is in. Raises whatever a sink or the input raised."""
        try:
            self._pidfd = os.pidfd_open(self.process.pid)
        except (AttributeError, OSError):
            threading.Thread(target=self._wait_in_thread, name="yamldag-wait", daemon=True).start()
        else:
            self._loop.add_reader(self._pidfd, self._on_exit)
        return await self._outcome

    def reap(self) -> None:
        """Collect a process that has just been ended, and its last words."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(LINGER)
        self._finish()

    def release(self) -> list[Outlet]:
        """Let go of everything but the pipes that something may still write to, and return those."""
        self._outcome.cancel()
        self._afterwards.close()
        self._close_pidfd()
        if self._linger:
            self._linger.cancel()
        if self._inlet:
            self._inlet.close()
        return [outlet for outlet in self._outlets if outlet.is_open]

    def _wait_in_thread(self) -> None:
        self.process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._on_exit)

    def _on_exit(self) -> None:
        self._close_pidfd()
        self.process.wait()
        self._check()

    def _check(self) -> None:
        if self._outcome.done() or self.process.returncode is None:
            return
        if not any(outlet.is_open for outlet in self._outlets):
            self._finish()
        elif self._linger is None:
            self._linger = self._loop.call_later(LINGER, self._finish)

    def _finish(self) -> None:
        for outlet in self._outlets:
            outlet.drain()
        if not self._outcome.done():
            self._outcome.set_result(self.process.returncode)

    def _fail(self, error: Exception) -> None:
        if not self._outcome.done():
            self._outcome.set_exception(error)

    def _close_pidfd(self) -> None:
        if self._pidfd is not None:
            self._loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
