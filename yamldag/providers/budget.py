"""`planner.max_tokens`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from yamldag.core.errors import CallError


class Budget:
    """A call's cost is known only afterwards, so near the limit calls go one at a time, and the last may pass it."""

    def __init__(self, limit: int | None, spent: int) -> None:
        self.spent = spent
        self._limit = limit
        self._reserved = 0
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, estimate: int) -> AsyncIterator[int | None]:
        """Gives the tokens that are left, if there is a limit."""
        limit = self._limit
        while limit is not None and self.spent < limit <= self.spent + self._reserved:
            self._released.clear()
            await self._released.wait()
        if limit is not None and self.spent >= limit:
            raise CallError(
                "policy", f"the run has used {self.spent:,} tokens of its {limit:,}; raise planner.max_tokens to go on"
            )
        self._reserved += estimate
        try:
            yield None if limit is None else limit - self.spent
        finally:
            self._reserved -= estimate
            self._released.set()
