"""One clock for every wait, timeout and timestamp of a run. It is the event loop's, so a test can make it virtual."""

from collections.abc import Callable
from datetime import datetime, timedelta


class Clock:
    __slots__ = ("_loop_time", "started", "zero")

    def __init__(self, loop_time: Callable[[], float], started: datetime, elapsed: float = 0.0) -> None:
        """`elapsed` is how long ago a resumed run started."""
        self._loop_time = loop_time
        self.started = started
        self.zero = loop_time() - elapsed

    def now(self) -> float:
        """Seconds from the run's start."""
        return self._loop_time() - self.zero

    def wall(self) -> datetime:
        return self.started + timedelta(seconds=self.now())
