"""How a node ended."""

from typing import Any, TypedDict

from yamldag.core.errors import Kind
from yamldag.core.states import State
from yamldag.secrets import Packed


class Failure(TypedDict):
    """`ID.error`. The message is already masked."""

    kind: Kind
    message: str
    code: int | None
    in_doubt: bool


class Outcome:
    __slots__ = ("cause", "error", "output", "packed", "reason", "results", "reused", "status")

    def __init__(
        self,
        status: State,
        output: Any = None,
        packed: Packed | None = None,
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
        # What its dependants give as their reason; None when that is this node's own end.
        self.cause: str | None = None
        self.results: list[dict[str, Any]] | None = None
        # Where the output came from when no call was made: `cache`, `once` or `record`.
        self.reused: str | None = None

    @property
    def in_doubt(self) -> bool:
        return bool(self.error and self.error["in_doubt"])

    @property
    def refused(self) -> bool:
        return bool(self.error and self.error["kind"] == "policy")


def passed_on(status: State, cause: str, error: Failure | None = None) -> Outcome:
    """The end of a node that is skipped or canceled for something that happened elsewhere."""
    outcome = Outcome(status, error=error, reason=cause)
    outcome.cause = cause
    return outcome
