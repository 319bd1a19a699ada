"""Steps the strands of a run, and serves what each one waits for."""

import asyncio
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from yamldag.core.errors import CallError
from yamldag.runtime.call.attempt import Attempt
from yamldag.runtime.slots import IN_TURN, Slots
from yamldag.runtime.tasks import NEXT_CHILD, POOL_TURN, SUSPEND, Aside, Delay, Halted, Park, Steps, Strand
from yamldag.runtime.workers import Workers

# Timeouts of whole workflows. They stand still while only approvals hold the run up.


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


# What a queued strand waits for before it begins.
QUEUED = object()


class TaskScheduler:
    """Timers and other tasks only make a strand runnable; `advance` alone steps them, and never re-enters."""

    def __init__(self, tasks: TaskGroup, concurrency: int) -> None:
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._slots: Slots[Strand] = Slots(concurrency)
        self._workers = Workers(tasks, self._on_result)
        self._numbers = itertools.count()
        # Each strand with its answer or error, and whether a slot is free for it.
        self._runnable: deque[tuple[Strand, Any, BaseException | None, bool]] = deque()
        # How to call off the timer or task that a strand waits for.
        self._pending: dict[Strand, Callable[[], None] | None] = {}
        self._rate_timer: asyncio.TimerHandle | None = None
        self._attention: asyncio.Future[None] | None = None
        self.alarms = Alarms(self._loop)
        self.parked: dict[Strand, None] = {}
        self._suspended: dict[Strand, None] = {}
        self.on_park: Callable[[Strand, Any], None] = lambda strand, request: None
        self.finished = False

    @property
    def only_people_can_help(self) -> bool:
        busy = self._runnable or self._workers.in_flight or self._slots.queued
        return not busy and len(self._pending) == len(self.parked)

    def spawn(self, strand: Strand, steps: Steps[Any], *, queued: bool = False) -> None:
        strand.steps, strand.number = steps, next(self._numbers)
        if parent := strand.parent:
            if parent.children is None:
                parent.children, parent.ended = {}, deque()
            parent.children[strand] = None
            if parent.halted:
                self._pass_halt_down(strand, parent.halted)
        if queued and not strand.halted:
            strand.wait = QUEUED
            self._slots.request(strand, strand.pool, strand.rank, strand.number)
        else:
            self._runnable.append((strand, None, None, False))

    def halt(self, strand: Strand, reason: str, *, force: bool = False) -> None:
        """End a strand and all below it early. Only `force` gets past `finally`."""
        first_time = not strand.halted
        strand.halted = strand.halted or reason
        for child in list(strand.children or ()):
            if force:
                self.halt(child, reason, force=True)
            elif first_time:
                self._pass_halt_down(child, reason)
        if first_time:
            self._interrupt(strand, reason)

    def wake(self, strand: Strand, answer: Any, error: BaseException | None = None, served: bool = False) -> None:
        call_off = self._pending.pop(strand, None)
        if call_off:
            call_off()
        self.parked.pop(strand, None)
        self._suspended.pop(strand, None)
        strand.wait = None
        self._runnable.append((strand, answer, error, served))
        self.call_attention()

    def end_turn(self, strand: Strand) -> None:
        if strand.turn:
            self._slots.end_turn(strand.turn)
            strand.turn, strand.is_in_turn = None, False

    def break_deadlock(self) -> bool:
        """Fail one strand, if all wait for each other and none for a person."""
        if self.parked or not self._suspended:
            return False
        message = "it waits for a once key or a workflow that is held by a node which waits for it in turn"
        self.wake(next(reversed(self._suspended)), None, CallError("conflict", message))
        return True

    def alarm(self, seconds: float, ring: Callable[[], None]) -> Callable[[], None]:
        return self.alarms.set(seconds, ring)

    def advance(self) -> None:
        """Go on until everything waits. Ends are dealt with before any start, so that `stop` strikes in time."""
        runnable, slots = self._runnable, self._slots
        while True:
            while runnable:
                self._step(*runnable.popleft())
            now = self._loop.time()
            strand = slots.serve(now)
            if strand is None:
                break
            if strand.wait is QUEUED:
                self._step(strand, None, None, served=True)
            elif strand.wait is POOL_TURN:
                self._begin_turn(strand)
            else:
                self._launch(strand, now)
        if slots.queued and (opening := slots.next_opening()) is not None:
            self._wait_for_rate(opening)

    async def attention(self) -> None:
        """Wait until there may be something for `advance` to do, or nothing is in flight."""
        self._attention = self._loop.create_future()
        await self._attention

    def call_attention(self) -> None:
        if self._attention and not self._attention.done():
            self._attention.set_result(None)

    def close(self) -> None:
        self._workers.close()
        self.alarms.pause()
        for call_off in (*self._pending.values(), self._rate_timer and self._rate_timer.cancel):
            if call_off:
                call_off()

    def _step(self, strand: Strand, answer: Any, error: BaseException | None, served: bool = False) -> None:
        strand.wait, pool = None, strand.pool
        while True:
            try:
                wait = strand.steps.throw(error) if error else strand.steps.send(answer)
            except StopIteration as stop:
                self._end(strand, stop.value)
                return
            if wait is NEXT_CHILD:
                if not strand.ended:
                    strand.wait = wait
                    return
                answer, error = strand.ended.popleft(), None
            elif strand.halted and (type(wait) is not Aside or wait.interruptible):
                error = Halted()
            else:
                strand.wait = wait
                self._serve(strand, wait, served and strand.pool is pool)
                return

    def _serve(self, strand: Strand, wait: Any, served: bool) -> None:
        if type(wait) is Attempt or wait is POOL_TURN:
            if not served:
                self._slots.request(strand, strand.pool, IN_TURN if strand.is_in_turn else strand.rank, strand.number)
            elif wait is POOL_TURN:
                self._begin_turn(strand)
            else:
                self._launch(strand, self._loop.time())
        elif type(wait) is Aside:
            self._pending[strand] = None
            keeps_slot = served and wait.keeps_slot
            if keeps_slot:
                self._slots.reserve(strand.pool)
            self._tasks.start_soon(self._do_aside, strand, wait, keeps_slot)
        elif wait is SUSPEND:
            self._suspended[strand] = None
            self.call_attention()
        else:
            assert isinstance(wait, Delay | Park)
            timer = self._loop.call_later(wait.seconds, self.wake, strand, None) if wait.seconds != math.inf else None
            self._pending[strand] = timer.cancel if timer else None
            if isinstance(wait, Park):
                self.parked[strand] = None
                self.on_park(strand, wait.request)
                # Its time ran out before a resume, and the run would stop to wait before the timer rang.
                if not wait.seconds and strand in self.parked:
                    self.wake(strand, None)
                self.call_attention()

    def _end(self, strand: Strand, result: Any) -> None:
        strand.result, strand.wait = result, None
        del strand.steps
        parent = strand.parent
        if parent is None:
            self.finished = True
            return
        assert parent.children is not None and parent.ended is not None
        del parent.children[strand]
        if parent.wait is NEXT_CHILD:
            parent.wait = None
            self._runnable.append((parent, strand, None, False))
        else:
            parent.ended.append(strand)

    def _begin_turn(self, strand: Strand) -> None:
        assert strand.pool
        self._slots.begin_turn(strand.pool)
        strand.turn, strand.is_in_turn, strand.wait = strand.pool, True, None
        self._runnable.append((strand, None, None, False))

    def _launch(self, strand: Strand, now: float) -> None:
        self._slots.take(strand.pool, now, strand.is_in_turn)
        self._workers.launch(strand.wait)

    def _on_result(self, attempt: Attempt, result: Any) -> None:
        strand = attempt.me
        self._slots.release(strand.pool, strand.is_in_turn)
        strand.wait = None
        self._runnable.append((strand, result, None, False))
        self.advance()
        if not self._workers.in_flight:
            self.call_attention()

    async def _do_aside(self, strand: Strand, aside: Aside, keeps_slot: bool) -> None:
        pool = strand.pool
        with anyio.CancelScope() as scope:
            if strand.wait is not aside:
                return
            self._pending[strand] = scope.cancel if aside.interruptible else None
            answer, error = None, None
            try:
                answer = await aside.work()
            except Exception as raised:
                error = raised
            if keeps_slot:
                self._slots.release(pool)
            if strand.wait is aside:
                # Other calls may have used up a rate meanwhile.
                self.wake(strand, answer, error, served=keeps_slot and not (pool and pool.interval))

    def _pass_halt_down(self, child: Strand, reason: str) -> None:
        if child.on_halt:
            child.on_halt(reason)
        else:
            self.halt(child, reason)

    def _interrupt(self, strand: Strand, reason: str) -> None:
        wait = strand.wait
        if type(wait) is Attempt and wait in self._workers.in_flight:
            self._workers.cut(wait, CallError("interrupted", f"the call was cut off: {reason}"))
        elif wait is QUEUED or wait is POOL_TURN or type(wait) is Attempt:
            self._slots.withdraw(strand)
            self.wake(strand, None, None if wait is QUEUED else Halted())
        elif wait is SUSPEND or isinstance(wait, Delay | Park) or (type(wait) is Aside and wait.interruptible):
            self.wake(strand, None, Halted())

    def _wait_for_rate(self, opening: float) -> None:
        if self._rate_timer and self._rate_timer.when() == opening:
            return
        if self._rate_timer:
            self._rate_timer.cancel()
        self._rate_timer = self._loop.call_at(opening, self._on_opening)

    def _on_opening(self) -> None:
        self._rate_timer = None
        self.call_attention()
