"""What a resumed run brings along. The resume package works it out, and a new run has none."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from yamldag.calls.outcome import Outcome


class EarlierCall(NamedTuple):
    """A call that is not idempotent, and that succeeded or is in doubt."""

    serial: int
    node: str
    outcome: Outcome


class Question(NamedTuple):
    """An approval that was asked for. Its answer is filed under the ticket, and holds for the same digest only."""

    ticket: str
    digest: str
    asked_at: float


class EarlierList(NamedTuple):
    """Digests of the items that a loop has had, when its list could not be stored."""

    latest: list[str]
    seen: set[str]
    acted: set[str]


@dataclass(slots=True)
class Past:
    # Nodes that do not run again.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # Loops and child workflows that go on from their recorded children, and those loops' items.
    begun: Collection[str] = ()
    items: dict[str, list[Any]] = field(default_factory=dict)
    # By site: lists that were not stored, and of which an item has acted.
    unstored_lists: dict[str, EarlierList] = field(default_factory=dict)
    # Loops that a person named after they had failed without an item.
    may_relist: Collection[str] = ()
    # Of loops that a patch gave a new list: the items that had succeeded, wherever they now stand.
    finished_items: dict[str, list[tuple[Any, Outcome]]] = field(default_factory=dict)
    # Of agents that go on: the calls that they chose, and how many of those no longer count toward `max_steps`.
    moves: dict[str, tuple[list[Any], int]] = field(default_factory=dict)
    attempts: dict[str, int] = field(default_factory=dict)
    # Named with `--rerun`.
    named: Collection[str] = ()
    # New or edited since the calls below were made.
    edited: Collection[str] = ()
    # By fingerprint or by site: earlier calls that no kept node accounts for. Each stands for one call.
    unclaimed: dict[str, list[EarlierCall]] = field(default_factory=dict)
    claimed: set[int] = field(default_factory=set)
    # By fingerprint: every earlier call.
    made: dict[str, EarlierCall] = field(default_factory=dict)
    questions: dict[str, Question] = field(default_factory=dict)
