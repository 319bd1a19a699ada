"""What crosses between a run and a worker."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from yamldag.core.tool import Args, Stream, ToolFunction

LogPiece = tuple[Stream, str]


class RemoteRequest(NamedTuple):
    function: ToolFunction | str
    args: Args
    key: str
    idempotent: bool
    timeout: float
    # The call's folder and the project's root, on the run's machine.
    folder: str
    root: str
    scratch: str
    variables: Mapping[str, str]
    returns: Mapping[str, Any] | None
    # The secrets that stand in the request, and no others.
    hidden: list[str]


class LogUpdate(NamedTuple):
    """The pieces of a call's log from number `first` on. They are sent until the run says that it has them."""

    first: int
    pieces: list[LogPiece]


class RemoteResult(NamedTuple):
    output: Any = None
    # The attributes of a CallError.
    error: dict[str, Any] | None = None
    progress: LogUpdate = LogUpdate(0, [])
    # Under which the start token was taken.
    holder: str | None = None
    # How long it ran, which leaves out its time in the cluster's queue.
    seconds: float = 0.0


# Start tokens. An attempt starts only for whoever takes its token first, so the run alone decides on retries.
#
# Each is one of the scheduler's multi-locks, which unlike its other locks never expires with its holder.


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
