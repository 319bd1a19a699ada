"""Attempts wait for room under the limit on open files, where they would otherwise fail as they start."""

import asyncio
import math
import os
import resource
from collections import OrderedDict

from yamldag.runtime.call.attempt import Attempt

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
        if not share or attempt.cut or (attempt.me.run.executor and attempt.me.node.travels):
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
