"""What a run lends to its tools and takes back at its end: threads, and shared resources such as an HTTP session."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]


class Threads:
    """Daemon threads, so that one which outlives its timeout never delays the exit, and never too few of them."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._count = 0
        self.busy = 0

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self.busy == self._count:
            threading.Thread(target=self._serve, name="yamldag-call", daemon=True).start()
            self._count += 1
        self.busy += 1
        self._jobs.put((future, contextvars.copy_context().run, (function, *args)))
        return future

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job

    def _do(self, future: asyncio.Future[Any], function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        result, error = None, None
        try:
            result = function(*args)
        except BaseException as raised:
            # A future can't carry these two.
            unfit = isinstance(raised, StopIteration | KeyboardInterrupt)
            error = RuntimeError(f"the function raised {type(raised).__name__}") if unfit else raised
        with suppress(RuntimeError):  # The loop has closed: nobody waits any more.
            future.get_loop().call_soon_threadsafe(self._deliver, future, result, error)

    def _deliver(self, future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
        self.busy -= 1
        if future.cancelled():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)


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
