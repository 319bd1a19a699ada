"""What a run needs from the journal: commits, `once` keys, the cache, and locks."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Literal, NamedTuple, Protocol

from yamldag.record.events import Stored


class Claim(NamedTuple):
    """A call's request for a `once` key. Digests are listed in each form that they may have, the one to store first."""

    # Digests of the key with its owner, which is a node or a named tool; of the key alone; and of the owner alone.
    keys: Sequence[str]
    names: Sequence[str]
    owner: str
    # Digests that format 1 may have stored for this key, though it spelled the numbers otherwise.
    respellings: Sequence[str]
    tool: str
    # By argument: the digest to store, and the plain one.
    arguments: Mapping[str, tuple[str, str]]
    compare: bool


class Holder(NamedTuple):
    """Who has a `once` key.

    It is `claimed` before the call starts and `open` until its outcome is known. A child workflow or an agent that
    has failed after a side effect keeps it as `taken`. `unchecked` is a key that may or may not be the same one.
    """

    state: Literal["claimed", "open", "taken", "done", "unchecked"]
    key: str
    # Tells one claim of a key from the next.
    token: str | None
    run_id: str
    node: str
    site: str | None
    output: Stored | None
    # Whether the output is the tool's own, before the node's `parse` and `returns`.
    is_raw: bool
    # The arguments that differ, or why they can't be compared.
    differing: Sequence[str] = ()
    why_unchecked: str | None = None
    is_live: bool = False


class StateStore(Protocol):
    async def commit(self, durable: bool, in_company: bool = False) -> None:
        """Write all events so far; if `durable`, down to the disk. Raises CallError if that can't be done.

        `in_company` says that other calls are in flight, whose events are worth a turn of the loop to take along.
        """

    def holder(self, claim: Claim, site: str, is_named: bool) -> Holder | None:
        """Whoever stands in the way of a claim at this moment."""

    async def claim(self, claims: Sequence[Claim], node: str, site: str, is_named: bool) -> dict[str, str] | None:
        """Take all the keys or none. Gives each key with its token."""

    def finish(self, key: str, token: str, output: Stored, is_raw: bool) -> None: ...

    def give_up(self, key: str, token: str, state: Literal["open", "taken"] | None) -> None:
        """Leave a key in this state, or free."""

    def recall(self, key: str) -> tuple[float, Stored] | None:
        """A cache entry: its age in seconds, and its output."""

    def remember(self, key: str, output: Stored, seconds: float) -> None: ...


# Tries to take the lock for `overlap` of the workflow with this identity, and gives the way to release it.
TryLock = Callable[[str], Callable[[], None] | None]

# Gives the open descriptors of the current run's file locks. A watchdog inherits them, so the locks of a runner that
# was killed stay held until its commands are gone. Set it in the run's own task, before that starts any other.
RUN_LOCKS: ContextVar[Callable[[], Sequence[int]]] = ContextVar("run_locks", default=tuple)
