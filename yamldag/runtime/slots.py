"""Who gets a slot next: the ready heap, the run's limit, and the pools."""

import math
from collections.abc import Hashable
from heapq import heappop, heappush
from typing import Generic, TypeVar

from yamldag.workflow.model import Pool

T = TypeVar("T", bound=Hashable)
# A start that is this late, as a share of the interval, keeps the beat, so that timer delays don't add up.
TOLERATED_LATENESS = 0.1
# The rank of a ticket that is part of a turn. It needs no place of its own, so turns can't deadlock on each other.
IN_TURN = math.inf


class _Lane(Generic[T]):
    __slots__ = ("free", "held", "idle", "interval", "is_resting", "opens_at")

    def __init__(self, limits: Pool) -> None:
        # Places that no call and no turn has, and places in which no attempt is running.
        self.free = self.idle = limits.concurrency
        self.interval = limits.interval
        self.opens_at = -math.inf
        self.is_resting = False
        # The tickets that came up while the pool was closed.
        self.held: list[tuple[float, int, T, Pool | None]] = []

    def has_room(self, rank: float) -> bool:
        return self.idle > 0 and (self.free > 0 or rank == -IN_TURN)


class Slots(Generic[T]):
    """Tickets are served by highest rank, then lowest number. Serving a ticket takes nothing; `take` does.

    A *turn* keeps a place in a pool across several attempts: a call's checks, and then the call.
    """

    def __init__(self, concurrency: int) -> None:
        self.free = concurrency
        self._ready: list[tuple[float, int, T, Pool | None]] = []
        self._pools: dict[Pool, _Lane[T]] = {}
        # The pools whose tickets only a rate holds back, by the time at which they open.
        self._resting: list[tuple[float, Pool]] = []
        self._withdrawn: set[T] = set()
        self.queued = 0

    def request(self, ticket: T, pool: Pool | None, rank: float, number: int) -> None:
        self.queued += 1
        if pool and pool not in self._pools:
            self._pools[pool] = _Lane(pool)
        heappush(self._ready, (-rank, number, ticket, pool))

    def withdraw(self, ticket: T) -> None:
        """Drop a queued ticket for good: it must not be requested again."""
        self.queued -= 1
        self._withdrawn.add(ticket)

    def serve(self, now: float) -> T | None:
        """Remove and give the best ticket that could start now."""
        while self._resting and self._resting[0][0] <= now:
            lane = self._pools[heappop(self._resting)[1]]
            lane.is_resting = False
            self._recall(lane)
        while self.free and self._ready:
            _, _, ticket, pool = entry = heappop(self._ready)
            if pool:
                lane = self._pools[pool]
                if not lane.has_room(entry[0]) or lane.opens_at > now:
                    self._hold(entry, pool, lane)
                    continue
                self._recall(lane)
            if ticket not in self._withdrawn:
                self.queued -= 1
                return ticket
            self._withdrawn.remove(ticket)
        return None

    def _hold(self, entry: tuple[float, int, T, Pool | None], pool: Pool, lane: _Lane[T]) -> None:
        heappush(lane.held, entry)
        if lane.has_room(entry[0]) and not lane.is_resting:
            lane.is_resting = True
            heappush(self._resting, (lane.opens_at, pool))

    def _recall(self, lane: _Lane[T]) -> None:
        """Only the best held ticket goes back. If that one is served, it recalls the next."""
        if lane.held:
            heappush(self._ready, heappop(lane.held))

    def take(self, limits: Pool | None, now: float, is_in_turn: bool = False) -> None:
        self.free -= 1
        if limits:
            pool = self._pools[limits]
            pool.idle -= 1
            pool.free -= not is_in_turn
            on_the_beat = now - pool.opens_at <= pool.interval * TOLERATED_LATENESS
            pool.opens_at = (pool.opens_at if on_the_beat else now) + pool.interval

    def release(self, limits: Pool | None, is_in_turn: bool = False) -> None:
        self.free += 1
        if limits:
            lane = self._pools[limits]
            lane.idle += 1
            lane.free += not is_in_turn
            self._recall(lane)

    def reserve(self, limits: Pool | None) -> None:
        """Keep a slot for a ticket that was served, without starting an attempt."""
        self.free -= 1
        if limits:
            self._pools[limits].free -= 1
            self._pools[limits].idle -= 1

    def begin_turn(self, limits: Pool) -> None:
        self._pools[limits].free -= 1

    def end_turn(self, limits: Pool) -> None:
        self._pools[limits].free += 1
        self._recall(self._pools[limits])

    def next_opening(self) -> float | None:
        """When `serve` has nothing: the time at which a rate next lets a ticket through, if only a rate holds one."""
        return self._resting[0][0] if self.free and self.queued and self._resting else None
