"""What a run asks of whatever remembers across runs."""

from typing import Any, Literal, NamedTuple, Protocol


class Holder(NamedTuple):
    """Who has a `once` key. It is `claimed` before the call starts, then `open` until its outcome is known."""

    state: Literal["claimed", "open", "done"]
    run_id: str
    node: str
    # [shown, recipe] of a call that is done.
    output: Any
    is_live: bool = False


class Memory(Protocol):
    async def commit(self, durable: bool, in_company: bool = False) -> None:
        """Write all events so far; if `durable`, down to the disk. Raises CallError if that can't be done.

        `in_company` says that other calls are in flight, whose events are worth a turn of the loop to take along.
        """

    def holder(self, key: str) -> Holder | None: ...

    async def claim(self, key: str, node: str, overrule: bool) -> Holder | None:
        """Take a `once` key, or say who has it. The node's events then keep the key's state."""

    def recall(self, key: str) -> tuple[float, Any] | None:
        """A cache entry: its age in seconds, and its [shown, recipe]."""

    def remember(self, key: str, packed: Any, seconds: float) -> None: ...
