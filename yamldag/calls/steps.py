"""What the work of a run may wait for, and the scheduler that carries it out."""

from collections import deque
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeVar

from yamldag.core.pools import Pool

T = TypeVar("T")
# Yields an Attempt, a Delay, an Aside, a Park or NEXT_CHILD, and is sent the answer.
Steps = Generator[Any, Any, T]


class Halted(Exception):
    """Thrown into a halted strand at whatever it waits for, other than its children."""


class Delay(NamedTuple):
    seconds: float


class Aside(NamedTuple):
    """Asynchronous work that is no call and takes no slot. Its exception is thrown into the strand."""

    work: Callable[[], Awaitable[Any]]
    interruptible: bool = False


class Park(NamedTuple):
    """Wait for a person. Answered by `Scheduler.wake`, or with None after `seconds`."""

    request: Any
    seconds: float


# Answered with a child strand that has ended.
NEXT_CHILD = object()


class Strand:
    """One line of work in the tree of a run: a node, an item, a check, or a graph."""

    __slots__ = (
        "children",
        "ended",
        "halted",
        "number",
        "on_halt",
        "parent",
        "pool",
        "rank",
        "result",
        "steps",
        "wait",
    )
    steps: Steps[Any]
    number: int
    result: Any

    def __init__(self, parent: "Strand | None", rank: float = 0.0, pool: Pool | None = None) -> None:
        self.parent = parent
        self.rank = rank
        self.pool = pool
        self.wait: Any = None
        # Why it was told to end early.
        self.halted: str | None = None
        # If set, a halt from above calls this and goes no further.
        self.on_halt: Callable[[str], None] | None = None
        self.children: dict[Strand, None] | None = None
        self.ended: deque[Strand] | None = None


class Scheduler(Protocol):
    def spawn(self, strand: Strand, steps: Steps[Any], *, queued: bool = False) -> None:
        """A queued strand begins only when a slot is free for it, so that the order of starts follows rank."""

    def halt(self, strand: Strand, reason: str) -> None: ...

    def call_attention(self) -> None:
        """Say that strands were spawned or halted from outside a strand."""

    def wake(self, strand: Strand, answer: Any) -> None: ...

    def alarm(self, seconds: float, ring: Callable[[], None]) -> Callable[[], None]:
        """Call `ring` after that much time, not counting waits for approval. Gives the way to cancel it."""
