"""How a node ended."""

from typing import Any, TypedDict

from yamldag.core.errors import Kind
from yamldag.core.states import GOOD, State
from yamldag.core.values import Absent, Blob
from yamldag.secrets import Lost, Packed, Store


class Failure(TypedDict):
    """`ID.error`. The message is already masked."""

    kind: Kind
    message: str
    code: int | None
    in_doubt: bool


class Outcome:
    # Class attributes, since most outcomes never set them.
    # What its dependants give as their reason; None when that is this node's own end.
    cause: str | None = None
    # Where the output came from when no call was made: the cache, `once` or the record.
    reused: str | None = None
    # Of a loop: `ID.results`, and every item with its outcome.
    results: list[dict[str, Any]] | None = None
    items: list[tuple[Any, "Outcome"]] | None = None
    # Of a failure, which a patch may have run again.
    attempts = 0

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


def passed_on(status: State, cause: str, error: Failure | None = None) -> Outcome:
    """The end of a node that is skipped or canceled for something that happened elsewhere."""
    outcome = Outcome(status, error=error, reason=cause)
    outcome.cause = cause
    return outcome


def restored(status: State, packed: Packed, store: Store) -> Outcome:
    """An outcome from a stored output."""
    try:
        return Outcome(status, store.unpack(packed), packed)
    except Lost as problem:
        return Outcome(status, Absent(str(problem), lost=True), packed)


def loaded(value: Any) -> Any:
    return value.load() if type(value) is Blob else value


def result_of(item: Any, outcome: Outcome) -> dict[str, Any]:
    """One entry of a loop's `results`."""
    output = loaded(outcome.output) if outcome.status in GOOD and type(outcome.output) is not Absent else None
    return {"item": item, "status": outcome.status, "output": output, "error": outcome.error}
