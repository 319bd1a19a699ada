"""Who gets a slot next: the ready heaps, the run's limit, and the pools."""

import math
from collections.abc import Hashable, Mapping
from heapq import heappop, heappush
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)
# A start that is this late, as a share of the interval, keeps the beat, so that timer delays don't add up.
TOLERATED_LATENESS = 0.1


class PoolLimits(NamedTuple):
    concurrency: float = math.inf
    # Seconds between starts.
    interval: float = 0.0


class _Pool(Generic[T]):
    __slots__ = ("free", "interval", "opens_at", "queue")

    def __init__(self, limits: PoolLimits) -> None:
        self.free = limits.concurrency
        self.interval = limits.interval
        self.opens_at = -math.inf
        self.queue: list[tuple[float, int, T]] = []


class Slots(Generic[T]):
    """Tickets are served by highest rank, then lowest number. Serving a ticket takes nothing; `take` does."""

    def __init__(self, concurrency: int, pools: Mapping[str, PoolLimits]) -> None:
        self.free = concurrency
        self._pools: dict[str | None, _Pool[T]] = {None: _Pool(PoolLimits())}
        self._pools.update((name, _Pool(limits)) for name, limits in pools.items())
        self._withdrawn: set[T] = set()
        self.queued = 0

    def add_pools(self, pools: Mapping[str, PoolLimits]) -> None:
        for name, limits in pools.items():
            self._pools.setdefault(name, _Pool(limits))

    def request(self, ticket: T, pool: str | None, rank: float, number: int) -> None:
        self.queued += 1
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

    def take(self, name: str | None, now: float) -> None:
        self.free -= 1
        if name is not None:
            pool = self._pools[name]
            pool.free -= 1
            on_the_beat = now - pool.opens_at <= pool.interval * TOLERATED_LATENESS
            pool.opens_at = (pool.opens_at if on_the_beat else now) + pool.interval

    def release(self, name: str | None) -> None:
        self.free += 1
        if name is not None:
            self._pools[name].free += 1

    def next_opening(self) -> float | None:
        """When `serve` has nothing: the time at which a rate next lets a ticket through, if only a rate holds one."""
        if not (self.free and self.queued):
            return None
        return min((pool.opens_at for pool in self._pools.values() if pool.queue and pool.free), default=None)
