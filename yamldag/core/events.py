"""Events are the record of a run. They hold JSON only, and no secret."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

EventKind = Literal[
    "run_started",  # run_id, workflow, started
    "run_resumed",  # what is settled, released, reset and dropped
    "run_ended",  # status, error, outputs, active
    "run_abandoned",  # error: a waiting run was canceled where its workflow could not be loaded
    "planned",  # part, nodes as [id, tool, origin, needs]; `node` is their parent
    "expanded",  # count, items, unstored: of a loop
    "moved",  # move: the call that an agent chose
    "started",  # attempt, args; effect, site and once for a call that is not idempotent
    "retrying",  # error, delay
    "waiting",  # message, about, ticket, digest, asked_at
    "verdict",  # rule, passed, why, tool, args; of an `after` that said no, the results that it rests_on
    "counted",  # rules: those whose max_calls the call counts for
    "ended",  # status, and any of output, recipe, error, reason, busy, reused
    "log",  # attempt, stream, lines
    "replanning",
    "proposal",  # trigger, try, patch, problems
    "patched",  # origin, trigger, reason, ops
    "reopened",  # reset, begun, removed: what a patch does to a running graph
    "tokens",  # model, input, output: of one call to a model
    "answered",  # answer
    "notice",  # message
]


class Event(NamedTuple):
    kind: EventKind
    node: str | None
    # Seconds from the run's start.
    time: float
    data: dict[str, Any]


Listener = Callable[[Event], object]
Emit = Callable[[EventKind, str | None, dict[str, Any]], None]
