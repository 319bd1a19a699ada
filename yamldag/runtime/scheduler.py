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
from yamldag.runtime.tasks import NEXT_CHILD, POOL_TURN, SUSPEND, Await, Delay, Park, Task, TaskBody, TaskCancelled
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
        self._slots: Slots[Task] = Slots(concurrency)
        self._workers = Workers(tasks, self._on_result)
        self._numbers = itertools.count()
        # Each strand with its answer or error, and whether a slot is free for it.
        self._runnable: deque[tuple[Task, Any, BaseException | None, bool]] = deque()
        # How to call off the timer or task that a strand waits for.
        self._pending: dict[Task, Callable[[], None] | None] = {}
        self._rate_timer: asyncio.TimerHandle | None = None
        self._attention: asyncio.Future[None] | None = None
        self.alarms = Alarms(self._loop)
        self.parked: dict[Task, None] = {}
        self._suspended: dict[Task, None] = {}
        self.on_park: Callable[[Task, Any], None] = lambda task, request: None
        self.finished = False

    @property
    def only_people_can_help(self) -> bool:
        busy = self._runnable or self._workers.in_flight or self._slots.queued
        return not busy and len(self._pending) == len(self.parked)

    def spawn(self, task: Task, steps: TaskBody[Any], *, queued: bool = False) -> None:
        task.steps, task.number = steps, next(self._numbers)
        if parent := task.parent:
            if parent.children is None:
                parent.children, parent.ended = {}, deque()
            parent.children[task] = None
            if parent.cancel_reason:
                self._cancel_child(task, parent.cancel_reason)
        if queued and not task.cancel_reason:
            task.wait = QUEUED
            self._slots.request(task, task.pool, task.rank, task.number)
        else:
            self._runnable.append((task, None, None, False))

    def cancel(self, task: Task, reason: str, *, force: bool = False) -> None:
        """End a strand and all below it early. Only `force` gets past `finally`."""
        first_time = not task.cancel_reason
        task.cancel_reason = task.cancel_reason or reason
        for child in list(task.children or ()):
            if force:
                self.cancel(child, reason, force=True)
            elif first_time:
                self._cancel_child(child, reason)
        if first_time:
            self._interrupt(task, reason)

    def wake(self, task: Task, answer: Any, error: BaseException | None = None, served: bool = False) -> None:
        call_off = self._pending.pop(task, None)
        if call_off:
            call_off()
        self.parked.pop(task, None)
        self._suspended.pop(task, None)
        task.wait = None
        self._runnable.append((task, answer, error, served))
        self.call_attention()

    def end_turn(self, task: Task) -> None:
        if task.turn:
            self._slots.end_turn(task.turn)
            task.turn, task.is_in_turn = None, False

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
            task = slots.serve(now)
            if task is None:
                break
            if task.wait is QUEUED:
                self._step(task, None, None, served=True)
            elif task.wait is POOL_TURN:
                self._begin_turn(task)
            else:
                self._launch(task, now)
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

    def _step(self, task: Task, answer: Any, error: BaseException | None, served: bool = False) -> None:
        task.wait, pool = None, task.pool
        while True:
            try:
                wait = task.steps.throw(error) if error else task.steps.send(answer)
            except StopIteration as stop:
                self._end(task, stop.value)
                return
            if wait is NEXT_CHILD:
                if not task.ended:
                    task.wait = wait
                    return
                answer, error = task.ended.popleft(), None
            elif task.cancel_reason and (type(wait) is not Await or wait.interruptible):
                error = TaskCancelled()
            else:
                task.wait = wait
                self._serve(task, wait, served and task.pool is pool)
                return

    def _serve(self, task: Task, wait: Any, served: bool) -> None:
        if type(wait) is Attempt or wait is POOL_TURN:
            if not served:
                self._slots.request(task, task.pool, IN_TURN if task.is_in_turn else task.rank, task.number)
            elif wait is POOL_TURN:
                self._begin_turn(task)
            else:
                self._launch(task, self._loop.time())
        elif type(wait) is Await:
            self._pending[task] = None
            keeps_slot = served and wait.keeps_slot
            if keeps_slot:
                self._slots.reserve(task.pool)
            self._tasks.start_soon(self._run_await, task, wait, keeps_slot)
        elif wait is SUSPEND:
            self._suspended[task] = None
            self.call_attention()
        else:
            assert isinstance(wait, Delay | Park)
            timer = self._loop.call_later(wait.seconds, self.wake, task, None) if wait.seconds != math.inf else None
            self._pending[task] = timer.cancel if timer else None
            if isinstance(wait, Park):
                self.parked[task] = None
                self.on_park(task, wait.request)
                # Its time ran out before a resume, and the run would stop to wait before the timer rang.
                if not wait.seconds and task in self.parked:
                    self.wake(task, None)
                self.call_attention()

    def _end(self, task: Task, result: Any) -> None:
        task.result, task.wait = result, None
        del task.steps
        parent = task.parent
        if parent is None:
            self.finished = True
            return
        assert parent.children is not None and parent.ended is not None
        del parent.children[task]
        if parent.wait is NEXT_CHILD:
            parent.wait = None
            self._runnable.append((parent, task, None, False))
        else:
            parent.ended.append(task)

    def _begin_turn(self, task: Task) -> None:
        assert task.pool
        self._slots.begin_turn(task.pool)
        task.turn, task.is_in_turn, task.wait = task.pool, True, None
        self._runnable.append((task, None, None, False))

    def _launch(self, task: Task, now: float) -> None:
        self._slots.take(task.pool, now, task.is_in_turn)
        self._workers.launch(task.wait)

    def _on_result(self, attempt: Attempt, result: Any) -> None:
        task = attempt.node_run
        self._slots.release(task.pool, task.is_in_turn)
        task.wait = None
        self._runnable.append((task, result, None, False))
        self.advance()
        if not self._workers.in_flight:
            self.call_attention()

    async def _run_await(self, task: Task, awaited: Await, keeps_slot: bool) -> None:
        pool = task.pool
        with anyio.CancelScope() as scope:
            if task.wait is not awaited:
                return
            self._pending[task] = scope.cancel if awaited.interruptible else None
            answer, error = None, None
            try:
                answer = await awaited.work()
            except Exception as raised:
                error = raised
            if keeps_slot:
                self._slots.release(pool)
            if task.wait is awaited:
                # Other calls may have used up a rate meanwhile.
                self.wake(task, answer, error, served=keeps_slot and not (pool and pool.interval))

    def _cancel_child(self, child: Task, reason: str) -> None:
        if child.on_cancel:
            child.on_cancel(reason)
        else:
            self.cancel(child, reason)

    def _interrupt(self, task: Task, reason: str) -> None:
        wait = task.wait
        if type(wait) is Attempt and wait in self._workers.in_flight:
            self._workers.cut(wait, CallError("interrupted", f"the call was cut off: {reason}"))
        elif wait is QUEUED or wait is POOL_TURN or type(wait) is Attempt:
            self._slots.withdraw(task)
            self.wake(task, None, None if wait is QUEUED else TaskCancelled())
        elif wait is SUSPEND or isinstance(wait, Delay | Park) or (type(wait) is Await and wait.interruptible):
            self.wake(task, None, TaskCancelled())

    def _wait_for_rate(self, opening: float) -> None:
        if self._rate_timer and self._rate_timer.when() == opening:
            return
        if self._rate_timer:
            self._rate_timer.cancel()
        self._rate_timer = self._loop.call_at(opening, self._on_opening)

    def _on_opening(self) -> None:
        self._rate_timer = None
        self.call_attention()
