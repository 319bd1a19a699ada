"""What a run lends to its tools and takes back at its end: threads, and shared resources such as an HTTP session."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class _Job:
    __slots__ = ("args", "context", "error", "function", "future", "result")

    def __init__(self, future: asyncio.Future[Any], function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.future = future
        self.function = function
        self.args = args
        self.context = contextvars.copy_context()
        self.result: Any = None
        self.error: BaseException | None = None

    def do(self) -> None:
        try:
            self.result = self.context.run(self.function, *self.args)
        except BaseException as raised:
            # A future can't carry these two.
            unfit = isinstance(raised, StopIteration | KeyboardInterrupt)
            self.error = RuntimeError(f"the function raised {type(raised).__name__}") if unfit else raised


class Threads:
    """Daemon threads, so that one which outlives its timeout never delays the exit, and never too few of them."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._done: SimpleQueue[_Job] = SimpleQueue()
        # Whether the loop has been woken for `_done` already. A wake-up costs more than a quick function does.
        self._will_look = False
        self._count = 0
        self.busy = 0

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self.busy == self._count:
            threading.Thread(target=self._serve, name="yamldag-call", daemon=True).start()
            self._count += 1
        self.busy += 1
        self._jobs.put(_Job(future, function, args))
        return future

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.do()
            self._done.put(job)
            if not self._will_look:
                self._will_look = True
                with suppress(RuntimeError):  # The loop has closed: nobody waits any more.
                    job.future.get_loop().call_soon_threadsafe(self._collect)
            del job

    def _collect(self) -> None:
        self._will_look = False
        while not self._done.empty():
            self._deliver(self._done.get())

    def _deliver(self, job: _Job) -> None:
        self.busy -= 1
        if job.future.cancelled():
            return
        if job.error is None:
            job.future.set_result(job.result)
        else:
            job.future.set_exception(job.error)


class Resources:
    def __init__(self) -> None:
        self._opened: dict[object, Any] = {}
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def get(self, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        if opener not in self._opened:
            async with self._opening:
                if opener not in self._opened:
                    self._opened[opener] = await self._stack.enter_async_context(opener())
        resource: T = self._opened[opener]
        return resource

    async def close(self) -> None:
        await self._stack.aclose()
