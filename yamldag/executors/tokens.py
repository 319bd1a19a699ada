"""Start tokens. An attempt starts only for whoever takes its token first, so the run alone decides on retries.

Each is one of the scheduler's multi-locks, which unlike its other locks never expires with its holder.
"""

import os
from typing import Any


async def take_token(scheduler: Any, token: str) -> str | None:
    """Gives the name under which it is now held, or None if it was taken."""
    holder = os.urandom(16).hex()
    return holder if await scheduler.multi_lock_acquire(locks=[token], id=holder, timeout=0, num_locks=1) else None


async def free_tokens(client: Any, holders: list[str]) -> None:
    """So that a scheduler which lives for months does not fill up."""

    # Nested, so that it travels whole: the scheduler need not have yamldag.
    def free(holders: list[str], dask_scheduler: Any) -> None:
        extension = dask_scheduler.extensions["multi_locks"]
        for holder in holders:
            [token] = extension.requests[holder]
            extension.release(id=holder)
            # Dask keeps an empty queue for every lock that it has seen.
            if not extension.locks[token]:
                del extension.locks[token]

    if holders:
        await client.run_on_scheduler(free, holders)
