"""An event loop whose clock jumps to the next timer whenever there is nothing else to do."""

# anyio has no virtual clock on asyncio, so this subclasses the loop.
import asyncio
import math
import selectors
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class _Selector(selectors.DefaultSelector):
    def __init__(self, skip_wait: Callable[[], bool]) -> None:
        super().__init__()
        self._skip_wait = skip_wait

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """The loop passes a timeout above 0 when it has only timers left."""
        if not timeout:
            return super().select(timeout)
        return super().select(0) or ([] if self._skip_wait() else super().select(None))


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Work in a thread takes no time: the clock is paused until it ends, so no timeout can overtake it."""

    # The base class's heap of timers, and how early it lets one fire.
    _scheduled: list[asyncio.TimerHandle]
    _clock_resolution: float

    def __init__(self, threads_are_busy: Callable[[], bool]) -> None:
        self._now = 0.0
        self._threads_are_busy = threads_are_busy
        self._in_executor: set[asyncio.Future[Any]] = set()
        super().__init__(_Selector(self._jump))

    def time(self) -> float:
        return self._now

    def run_in_executor(self, executor: Any, func: Callable[[*Arguments], T], *args: *Arguments) -> asyncio.Future[T]:
        future = super().run_in_executor(executor, func, *args)
        self._in_executor.add(future)
        future.add_done_callback(self._in_executor.discard)
        return future

    def _jump(self) -> bool:
        if self._in_executor or self._threads_are_busy():
            return False
        self._now = self._scheduled[0].when()
        # After months of virtual time a nanosecond is lost in rounding, and a timer that is due now would never fire.
        self._clock_resolution = max(self._clock_resolution, math.ulp(self._now))
        return True
