"""Who gets a slot next: the ready heaps, the run's limit, and the pools."""

import math
from collections.abc import Hashable
from heapq import heappop, heappush
from typing import Generic, TypeVar

from yamldag.core.pools import Pool

T = TypeVar("T", bound=Hashable)
# A start that is this late, as a share of the interval, keeps the beat, so that timer delays don't add up.
TOLERATED_LATENESS = 0.1


class _Lane(Generic[T]):
    __slots__ = ("free", "interval", "opens_at", "queue")

    def __init__(self, limits: Pool) -> None:
        self.free = limits.concurrency
        self.interval = limits.interval
        self.opens_at = -math.inf
        self.queue: list[tuple[float, int, T]] = []


class Slots(Generic[T]):
    """Tickets are served by highest rank, then lowest number. Serving a ticket takes nothing; `take` does."""

    def __init__(self, concurrency: int) -> None:
        self.free = concurrency
        self._pools: dict[Pool | None, _Lane[T]] = {None: _Lane(Pool(""))}
        self._withdrawn: set[T] = set()
        self.queued = 0

    def request(self, ticket: T, pool: Pool | None, rank: float, number: int) -> None:
        self.queued += 1
        if pool not in self._pools and pool:
            self._pools[pool] = _Lane(pool)
        heappush(self._pools[pool].queue, (-rank, number, ticket))

    def withdraw(self, ticket: T) -> None:
        """Drop a queued ticket for good: it must not be requested again."""
        self.queued -= 1
        self._withdrawn.add(ticket)

    def serve(self, now: float) -> T | None:
        """Remove and give the best ticket that could start now."""
        while self.free and self.queued:
            best = None
            for pool in self._pools.values():
                if pool.queue and pool.free and pool.opens_at <= now and (best is None or pool.queue[0] < best[0]):
                    best = pool.queue
            if best is None:
                return None
            ticket = heappop(best)[2]
            if ticket not in self._withdrawn:
                self.queued -= 1
                return ticket
            self._withdrawn.remove(ticket)
        return None

    def take(self, limits: Pool | None, now: float) -> None:
        self.free -= 1
        if limits:
            pool = self._pools[limits]
            pool.free -= 1
            on_the_beat = now - pool.opens_at <= pool.interval * TOLERATED_LATENESS
            pool.opens_at = (pool.opens_at if on_the_beat else now) + pool.interval

    def release(self, limits: Pool | None) -> None:
        self.free += 1
        if limits:
            self._pools[limits].free += 1

    def next_opening(self) -> float | None:
        """When `serve` has nothing: the time at which a rate next lets a ticket through, if only a rate holds one."""
        if not (self.free and self.queued):
            return None
        return min((pool.opens_at for pool in self._pools.values() if pool.queue and pool.free), default=None)
