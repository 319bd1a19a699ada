"""Events are the record of a run. They hold JSON only, and no secret."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

EventKind = Literal[
    "run_started",  # run_id, workflow, file, started, inputs
    "run_resumed",  # forget, settled, released
    "run_ended",  # status, outputs, recipes, error, active
    "planned",  # part, nodes as [id, tool, origin, needs]; `node` is their parent
    "expanded",  # count, items, recipe: the items of a loop
    "started",  # attempt, args, and `effect` and `counted` for a call that resume must know of
    "retrying",  # error, delay
    "waiting",  # message, args, digest
    "verdict",  # rule, passed, args
    "ended",  # status, and any of output, recipe, error, reason, busy, reused
    "log",  # attempt, stream, lines
    "proposal",  # trigger, patch, problems, tokens
    "patched",  # origin, trigger, reason, ops
    "notice",  # message
]


class Event(NamedTuple):
    kind: EventKind
    node: str | None
    # Seconds from the run's start.
    time: float
    data: dict[str, Any]


Listener = Callable[[Event], object]
