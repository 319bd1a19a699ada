"""Owns the processes of one run."""

import asyncio
import os
import subprocess
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import anyio

from yamldag.core.errors import CallError
from yamldag.tools.processes.launch import Command, Process, start, start_failure
from yamldag.tools.processes.trees import PAUSE, Tree, Watchdog, new_mark, press_all

# Our ends of a process's pipes, served by the event loop as they fill and empty.


Sink = Callable[[bytes], None]
READ_BYTES = 64 * 1024
# A pipe holds at most 1 MiB.
READS_OF_A_FULL_PIPE = 16


def discard(_: object) -> None:
    """The sink for what nobody is left to read."""


class Outlet:
    """Passes what a process writes to a sink. The process's end is `far_end`, which the caller closes."""

    def __init__(self, sink: Sink, on_end: Callable[[], None], on_error: Callable[[Exception], None]) -> None:
        self._descriptor, self.far_end = os.pipe()
        self.is_open = True
        self._sink, self._on_end, self._on_error = sink, on_end, on_error
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._descriptor, False)
        self._loop.add_reader(self._descriptor, self._read)

    def drain(self) -> None:
        """Take what the pipe holds now, without chasing a writer that never stops."""
        for _ in range(READS_OF_A_FULL_PIPE):
            if not (self.is_open and self._read()):
                return

    def abandon(self, on_end: Callable[[], None]) -> None:
        """Keep the pipe empty for a writer that has outlived its call."""
        self._sink, self._on_end, self._on_error = discard, on_end, discard

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            if data := os.read(self._descriptor, READ_BYTES):
                self._sink(data)
                return True
        except BlockingIOError:
            return False
        except Exception as error:
            self._sink = discard
            self._on_error(error)
            return False
        self.close()
        self._on_end()
        return False


class Inlet:
    """Feeds a process as fast as it reads. The process's end is `far_end`, which the caller closes."""

    def __init__(self, chunks: Iterable[bytes], on_error: Callable[[Exception], None]) -> None:
        self._chunks = filter(None, chunks)
        self.far_end, self._descriptor = os.pipe()
        self._is_open = True
        self._unsent = memoryview(b"")
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._descriptor, False)
        self._loop.add_writer(self._descriptor, self._write)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.remove_writer(self._descriptor)
            os.close(self._descriptor)

    def _write(self) -> None:
        try:
            self._unsent = self._unsent or memoryview(next(self._chunks))
            self._unsent = self._unsent[os.write(self._descriptor, self._unsent) :]
        except BlockingIOError:
            pass
        except (StopIteration, BrokenPipeError):
            self.close()
        except Exception as error:
            # The pipe stays open, so that the process can't take part of its input for the whole.
            self._loop.remove_writer(self._descriptor)
            self._on_error(error)


# One running process: its pipes, and the wait for its end.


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


# A process that stays for a while and is written to bit by bit, such as a server on standard input and output.


SECONDS_TO_LEAVE = 2.0


@asynccontextmanager
async def converse(command: Command, stdout: Sink, stderr: Sink) -> AsyncIterator[tuple[Sink, asyncio.Task[int]]]:
    """Gives the way to its standard input, and the task that ends with its exit code or its failure to start.

    Afterwards its input is closed, and if it does not take that hint its whole tree is ended.
    """
    async with AsyncExitStack() as stack:
        supervisor = await stack.enter_async_context(supervising())
        far_end, near_end = os.pipe()
        stack.callback(os.close, far_end)
        pipe = stack.enter_context(open(near_end, "wb", buffering=0))  # noqa: SIM115
        inlet, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
        running = asyncio.create_task(supervisor.run(replace(command, stdin=far_end), stdout, stderr))
        try:
            yield inlet.write, running
        finally:
            with anyio.CancelScope(shield=True):
                inlet.abort()
                await asyncio.wait([running], timeout=SECONDS_TO_LEAVE)
                running.cancel()
                await asyncio.gather(running, return_exceptions=True)
