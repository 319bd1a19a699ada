"""Holds the `concurrency` and `rate` of shared pools across runs. It is asked once a task has a slot in its own run."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from yamldag.runtime.tasks import Task
from yamldag.workflow.model import Pool

if TYPE_CHECKING:
    from yamldag.record.queues import Queues

POLL_SECONDS = 0.02
# A place in a queue is given up if no task asks for it again this soon after it was due to.
LAPSE_SECONDS = 0.25
# Calls back after some seconds, and returns a function that cancels that.
SetTimer = Callable[[float, Callable[[], None]], Callable[[], None]]


class _Pending(NamedTuple):
    ticket: int
    cancel_lapse: Callable[[], None]


class SharedPools:
    """Each pool has three queues: for units, which leases take too; for running attempts; and for the next start.

    A run waits with one ticket in each, for whichever of its tasks is next, so large loops take turns.
    """

    def __init__(self, open_queues: Callable[[], "Queues"], set_timer: SetTimer) -> None:
        self._queues = open_queues
        self._set_timer = set_timer
        self._pending: dict[str, _Pending] = {}
        # By task and whether they are for its lease.
        self._tickets: dict[tuple[Task, bool], list[int]] = {}

    def take(self, task: Task, pool: Pool, is_lease: bool) -> float:
        """Admits an attempt or a lease and returns 0, or returns the seconds after which to ask again."""
        queues, needed, turn = self._queues(), {}, f"start {pool.name}"
        if pool.concurrency != math.inf:
            if not task.under_lease:
                needed[f"unit {pool.name}"] = int(pool.concurrency)
            if not is_lease:
                needed[f"attempt {pool.name}"] = int(pool.concurrency)
        if pool.interval and not is_lease:
            needed[turn] = 1
        tickets: dict[str, int] = {}
        delay = POLL_SECONDS
        try:
            for queue, admits in needed.items():
                tickets[queue] = self._ticket(queue)
                if queues.holder(queue, tickets[queue], admits):
                    delay = min(delay, pool.interval or delay)
                    return delay
            if turn in tickets:
                if delay := queues.start(turn, pool.interval):
                    return delay
                queues.leave(tickets.pop(turn))
            self._tickets[task, is_lease], tickets = list(tickets.values()), {}
            return 0.0
        finally:
            for queue, ticket in tickets.items():
                self._keep(queue, ticket, delay + LAPSE_SECONDS)

    def release(self, task: Task, is_lease: bool) -> None:
        for ticket in self._tickets.pop((task, is_lease), ()):
            self._queues().leave(ticket)

    def close(self) -> None:
        for pending in self._pending.values():
            pending.cancel_lapse()

    def _ticket(self, queue: str) -> int:
        if pending := self._pending.pop(queue, None):
            pending.cancel_lapse()
            return pending.ticket
        return self._queues().enter(queue)

    def _keep(self, queue: str, ticket: int, seconds: float) -> None:
        def lapse() -> None:
            self._queues().leave(self._pending.pop(queue).ticket)

        self._pending[queue] = _Pending(ticket, self._set_timer(seconds, lapse))
