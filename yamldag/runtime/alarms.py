"""Timeouts of whole workflows. They stand still while only approvals hold the run up."""

import asyncio
from collections.abc import Callable


class Alarms:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._paused_at: float | None = None
        self._since = loop.time()

    @property
    def active_seconds(self) -> float:
        return (self._loop.time() if self._paused_at is None else self._paused_at) - self._since

    def set(self, seconds: float, ring: Callable[[], None]) -> Callable[[], None]:
        def fire() -> None:
            disarm()
            ring()

        def disarm() -> None:
            if timer := self._timers.pop(fire, None):
                timer.cancel()

        self.go_on()
        self._timers[fire] = self._loop.call_later(seconds, fire)
        return disarm

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = self._loop.time()
            for timer in self._timers.values():
                timer.cancel()

    def go_on(self) -> None:
        if self._paused_at is not None:
            pause, self._paused_at = self._loop.time() - self._paused_at, None
            self._since += pause
            self._timers = {
                fire: self._loop.call_at(timer.when() + pause, fire) for fire, timer in self._timers.items()
            }
