"""The tasks that make attempts. They are reused, with one timer for all their deadlines, since both cost dearly."""

import asyncio
import math
import os
import resource
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from yamldag.core.errors import CallError, describe_exception
from yamldag.runtime.call.attempt import Attempt, timed_out

# Attempts wait for room under the limit on open files, where they would otherwise fail as they start.


# For the journal, imports, large outputs and a process that is just starting.
RESERVE = 24


class OpenFiles:
    def __init__(self) -> None:
        self._shares: dict[Attempt, int] = {}
        self._taken = 0
        # Measured anew for each busy spell, since idle connections and the program around the run hold files too.
        self._room: float | None = None
        self._waiting: OrderedDict[Attempt, tuple[int, asyncio.Future[None]]] = OrderedDict()

    def claim(self, attempt: Attempt) -> asyncio.Future[None] | None:
        """Gives what to wait for, if there is no room now."""
        declared = attempt.call.tool.open_files
        share = declared(attempt.call.args) if callable(declared) else declared
        if (
            not share
            or attempt.cut
            or (attempt.node_run.run.services.executor and attempt.node_run.node.runs_on_executor)
        ):
            return None
        if not self._waiting and self._take(attempt, share):
            return None
        turn = asyncio.get_running_loop().create_future()
        self._waiting[attempt] = share, turn
        return turn

    def excuse(self, attempt: Attempt) -> None:
        """Ends an attempt's wait. One that is cut off opens nothing, so it needs no room to end."""
        if attempt in self._waiting:
            _, turn = self._waiting.pop(attempt)
            if not turn.done():
                turn.set_result(None)

    def release(self, attempt: Attempt) -> None:
        self._taken -= self._shares.pop(attempt, 0)
        if not self._taken:
            self._room = None
        while self._waiting:
            first, (share, _) = next(iter(self._waiting.items()))
            if not self._take(first, share):
                return
            self.excuse(first)

    def _take(self, attempt: Attempt, share: int) -> bool:
        if fits := self._fits(share):
            self._shares[attempt] = share
            self._taken += share
        return fits

    def _fits(self, share: int) -> bool:
        if not self._taken:  # Nothing would ever make room for it.
            return True
        if self._room is None:
            self._room = _unused_descriptors() - RESERVE
        return self._taken + share <= self._room


def _unused_descriptors() -> float:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return math.inf
    try:
        return limit - len(os.listdir("/dev/fd"))
    except OSError:  # Not every container has that folder.
        return limit


# Tools that never really wait would keep timers and other tasks from their turn.
LONGEST_TURN = 0.005
# A timer that rings this late shows that the loop was held up, so results may be waiting to be read.
LATE = 0.02
GRACE = 0.1
MOST_GRACES = 5


class Workers:
    def __init__(self, tasks: TaskGroup, on_result: Callable[[Attempt, Any], None]) -> None:
        self._tasks = tasks
        self._on_result = on_result
        self._loop = asyncio.get_running_loop()
        self._granted: deque[Attempt] = deque()
        self._idle: list[asyncio.Future[None]] = []
        # Workers that are about to look for an attempt.
        self._coming = 0
        self._timer: asyncio.TimerHandle | None = None
        self._next_deadline = math.inf
        self._closed = False
        self._files = OpenFiles()
        self.in_flight: dict[Attempt, None] = {}

    def launch(self, attempt: Attempt) -> None:
        self.in_flight[attempt] = None
        self._granted.append(attempt)
        if len(self._granted) > self._coming:
            self._coming += 1
            if self._idle:
                self._idle.pop().set_result(None)
            else:
                self._tasks.start_soon(self._work)

    def interrupt(self, attempt: Attempt, why: CallError) -> None:
        attempt.cut = attempt.cut or why
        self._files.excuse(attempt)
        if attempt.cancel:
            attempt.cancel()

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for waiting in self._idle:
            if not waiting.done():
                waiting.set_result(None)

    async def _work(self) -> None:
        while not self._closed:
            with anyio.CancelScope() as scope:
                await self._work_until_cut(scope)

    async def _work_until_cut(self, scope: anyio.CancelScope) -> None:
        time, turn_began = self._loop.time, self._loop.time()
        while not (scope.cancel_called or self._closed):
            self._coming -= 1
            if not self._granted:
                self._idle.append(self._loop.create_future())
                await self._idle[-1]
                turn_began = time()
                continue
            attempt = self._granted.popleft()
            result = await self._make(attempt, scope)
            now = time()
            del self.in_flight[attempt]
            self._coming += 1
            self._files.release(attempt)
            self._on_result(attempt, attempt.finish(result, now))
            del attempt, result
            if now - turn_began > LONGEST_TURN and not scope.cancel_called:
                await asyncio.sleep(0)
                turn_began = time()

    async def _make(self, attempt: Attempt, scope: anyio.CancelScope) -> Any:
        try:
            if turn := self._files.claim(attempt):
                await turn
            if attempt.cut is None:
                attempt.announce()
                if state_store := attempt.node_run.run.state_store:
                    await state_store.commit(not attempt.call.idempotent, in_company=len(self.in_flight) > 1)
            if attempt.cut:
                return attempt.cut
            attempt.cancel = scope.cancel
            attempt.started = self._loop.time()
            attempt.deadline = attempt.started + attempt.call.timeout
            if attempt.deadline < self._next_deadline:
                self._watch(attempt.deadline)
            return await attempt.carry_out()
        except CallError as error:
            return error
        except asyncio.CancelledError as error:
            if self._tasks.cancel_scope.cancel_called or (attempt.cut is None and _is_being_cancelled()):
                raise
            return attempt.cut or CallError("tool", describe_exception(error), retryable=True)
        except BaseException as error:  # Whatever a tool raises is its own failure, not the run's.
            return CallError("tool", describe_exception(error), retryable=True)
        finally:
            attempt.cancel = None

    def _watch(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next_deadline = deadline
        self._timer = self._loop.call_at(deadline, self._cut_overdue) if deadline != math.inf else None

    def _cut_overdue(self, graces: int = MOST_GRACES) -> None:
        now = max(self._loop.time(), self._next_deadline)
        if graces and self._timer and now - self._timer.when() > LATE:
            self._timer = self._loop.call_later(GRACE, self._cut_overdue, graces - 1)
            return
        for attempt in self.in_flight:
            if attempt.deadline <= now:
                attempt.deadline = math.inf
                self.interrupt(attempt, timed_out(attempt.call.timeout))
        self._watch(min((attempt.deadline for attempt in self.in_flight), default=math.inf))


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
