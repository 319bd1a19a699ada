"""An ended node as others see it: in their expressions, and as the cause of their own end."""

from collections.abc import Iterable
from typing import Any

from yamldag.core.states import GOOD
from yamldag.core.values import Absent
from yamldag.record.events import Failure
from yamldag.runtime.outcome import Outcome

PAST_TENSE = {"failed": "failed", "canceled": "was canceled", "skipped": "was skipped", "degraded": "degraded"}
NO_OUTPUT = {status: Absent(f"the node {words}", status == "skipped") for status, words in PAST_TENSE.items()}


def view_of(outcome: Outcome, is_loop: bool) -> dict[str, Any]:
    output = outcome.output if outcome.status in GOOD else NO_OUTPUT[outcome.status]
    view = {"output": output, "status": outcome.status, "error": outcome.error}
    if is_loop:
        view["results"] = outcome.results or []
    return view


def cause_of(node_id: str, outcome: Outcome) -> str:
    return outcome.cause or f"{node_id} {PAST_TENSE[outcome.status]}"


def describe(node_id: str, outcome: Outcome) -> str:
    if outcome.error and (outcome.status != "canceled" or outcome.refused):
        return f"{node_id} {PAST_TENSE[outcome.status]}: {outcome.error['message']}"
    return cause_of(node_id, outcome)


def combined_failure(parts: Iterable[tuple[str, Outcome]], lead: str = "") -> Failure | None:
    """The error of a whole, from the parts that went wrong, the first cause first.

    A refusal or a doubt anywhere marks the whole, so that it neither degrades nor is repeated.
    """
    troubled = [(node_id, outcome) for node_id, outcome in parts if outcome.error]
    if not troubled:
        return None
    node_id, first = next((part for part in troubled if part[1].refused), troubled[0])
    assert first.error
    in_doubt = any(outcome.in_doubt for _, outcome in troubled)
    return {**first.error, "message": lead + describe(node_id, first), "in_doubt": in_doubt}
