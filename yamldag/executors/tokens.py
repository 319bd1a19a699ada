"""Start tokens. A call that is not idempotent starts only for whoever takes its token first.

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
        for holder in holders:
            dask_scheduler.handlers["multi_lock_release"](id=holder)

    if holders:
        await client.run_on_scheduler(free, holders)
