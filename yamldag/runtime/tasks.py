"""What the work of a run may wait for, and the scheduler that carries it out."""

from collections import deque
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeVar

from yamldag.workflow.model import Pool

T = TypeVar("T")
# Yields an Attempt, a Delay, an Aside, a Park, NEXT_CHILD, POOL_TURN or SUSPEND, and is sent the answer.
TaskBody = Generator[Any, Any, T]


class TaskCancelled(Exception):
    """Thrown into a halted strand at whatever it waits for, other than its children."""


class Delay(NamedTuple):
    seconds: float


class Await(NamedTuple):
    """Asynchronous work that is no call and takes no slot. Its exception is thrown into the strand."""

    work: Callable[[], Awaitable[Any]]
    interruptible: bool = False
    # A strand that has just been given a slot keeps it meanwhile, so that no more begin than can run.
    keeps_slot: bool = False


class Park(NamedTuple):
    """Wait for a person. Answered by `Scheduler.wake`, or with None after `seconds`."""

    request: Any
    seconds: float


# Answered with a child strand that has ended.
NEXT_CHILD = object()
# Answered when the strand has a place in its pool, which it keeps until `Scheduler.end_turn`.
POOL_TURN = object()
# Answered when another strand calls `Scheduler.wake`.
SUSPEND = object()


class Task:
    """One line of work in the tree of a run: a node, an item, a check, or a graph."""

    __slots__ = (
        "cancel_reason",
        "children",
        "ended",
        "is_in_turn",
        "number",
        "on_cancel",
        "parent",
        "pool",
        "rank",
        "result",
        "steps",
        "turn",
        "wait",
    )
    steps: TaskBody[Any]
    number: int
    result: Any

    def __init__(self, parent: "Task | None", rank: float = 0.0, pool: Pool | None = None) -> None:
        self.parent = parent
        self.rank = rank
        self.pool = pool
        # The pool in which it has a place, and whether it, or the call that it checks, has one.
        self.turn: Pool | None = None
        self.is_in_turn = False
        self.wait: Any = None
        # Why it was told to end early.
        self.cancel_reason: str | None = None
        # If set, a halt from above calls this and goes no further.
        self.on_cancel: Callable[[str], None] | None = None
        self.children: dict[Task, None] | None = None
        self.ended: deque[Task] | None = None


class Scheduler(Protocol):
    def spawn(self, task: Task, steps: TaskBody[Any], *, queued: bool = False) -> None:
        """A queued strand begins only when a slot is free for it, so that the order of starts follows rank."""

    def cancel(self, task: Task, reason: str) -> None: ...

    def call_attention(self) -> None:
        """Say that strands were spawned or halted from outside a strand."""

    def wake(self, task: Task, answer: Any) -> None: ...

    def end_turn(self, task: Task) -> None: ...

    def alarm(self, seconds: float, ring: Callable[[], None]) -> Callable[[], None]:
        """Call `ring` after that much time, not counting waits for approval. Gives the way to cancel it."""


class Signals:
    """Lets strands wait for something that another strand of the same run holds."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._waiting: dict[str, deque[Task]] = {}

    def wait(self, name: str, task: Task) -> TaskBody[None]:
        self._waiting.setdefault(name, deque()).append(task)
        yield SUSPEND

    def send(self, name: str, to_all: bool = True) -> None:
        waiting = self._waiting.get(name)
        while waiting:
            if (task := waiting.popleft()).wait is SUSPEND:
                self._scheduler.wake(task, None)
                if not to_all:
                    return
        self._waiting.pop(name, None)
