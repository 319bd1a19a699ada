"""How a node ended, and how other nodes see that."""

from collections.abc import Iterable
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.states import GOOD, State
from yamldag.core.values import Absent, Blob
from yamldag.record.events import Failure
from yamldag.secrets import StoredValue, Vault
from yamldag.workflow.sensitivity import Provenance


class Withheld(CallError):
    """A rule's check, or its `after`, did not pass. The node is canceled, not failed."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__("policy", message)
        self.cause = cause or message


class Stopped(Exception):
    """The run was stopped while a node waited to begin. The message gives the cause."""


class Outcome:
    # Class attributes, since most outcomes never set them.
    # The reason that its dependants report when they are canceled. None means that this node is the cause.
    cause: str | None = None
    # Where the output came from when no call was made: the cache, `once` or the record.
    reused: str | None = None
    # For a loop: `ID.results`, and every item with its outcome.
    results: list[dict[str, Any]] | None = None
    items: list[tuple[Any, "Outcome"]] | None = None
    has_sensitive_items = False
    item_origin: Provenance | None = None
    # What masks the output, if anything in it is sensitive, and whether all of it is.
    vault: Vault | None = None
    is_sensitive = False

    def __init__(
        self,
        status: State,
        output: Any = None,
        packed: StoredValue | None = None,
        *,
        error: Failure | None = None,
        reason: str | None = None,
    ) -> None:
        self.status = status
        # The live value, with any secret in it; `packed` is what may be shown and stored.
        self.output = output
        self.packed = packed
        self.error = error
        self.reason = reason

    @property
    def in_doubt(self) -> bool:
        return bool(self.error and self.error["in_doubt"])

    @property
    def made_its_calls(self) -> bool:
        """Whether this run did the work, rather than an earlier one."""
        return self.reused not in ("once", "the cache") and all(each.made_its_calls for _, each in self.items or ())

    @property
    def refused(self) -> bool:
        return bool(self.error and self.error["kind"] == "policy")


def not_run(status: State, cause: str, error: Failure | None = None) -> Outcome:
    """The outcome of a node that is skipped or canceled because of something outside it."""
    outcome = Outcome(status, error=error, reason=cause)
    outcome.cause = cause
    return outcome


def read_blob(value: Any) -> Any:
    return value.load() if type(value) is Blob else value


def result_of(item: Any, outcome: Outcome) -> dict[str, Any]:
    """One entry of a loop's `results`."""
    output = read_blob(outcome.output) if outcome.status in GOOD and type(outcome.output) is not Absent else None
    return {"item": item, "status": outcome.status, "output": output, "error": outcome.error}


PAST_TENSE = {"failed": "failed", "canceled": "was canceled", "skipped": "was skipped", "degraded": "degraded"}
NO_OUTPUT = {status: Absent(f"the node {words}", status == "skipped") for status, words in PAST_TENSE.items()}


def view_of(outcome: Outcome, is_loop: bool) -> dict[str, Any]:
    """The value of a node's name in expressions."""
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
    """The error of a loop, child or agent, from the first of its parts that failed.

    A refusal or a doubt in any part carries over, so that the node neither degrades nor is repeated.
    """
    with_errors = [(node_id, outcome) for node_id, outcome in parts if outcome.error]
    if not with_errors:
        return None
    node_id, first = next((part for part in with_errors if part[1].refused), with_errors[0])
    assert first.error
    in_doubt = any(outcome.in_doubt for _, outcome in with_errors)
    return {**first.error, "message": lead + describe(node_id, first), "in_doubt": in_doubt}
