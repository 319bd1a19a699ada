"""A test file once it is read, and the verdict on each of its cases."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from yamldag.core.tool import Args
from yamldag.language.document.document import Place
from yamldag.language.expressions import Expression
from yamldag.workflow.loader import LoadedWorkflow


class Answer(NamedTuple):
    """What a mock does for one attempt."""

    output: Any
    # `kind`, and any of `message`, `code` and `in_doubt`.
    error: Mapping[str, Any] | None
    after: float


class Expected(NamedTuple):
    status: str | None
    nodes: Mapping[str, str]
    outputs: Mapping[str, Any]
    calls: Mapping[str, Sequence[Args]]
    that: Sequence[Expression]


class Case(NamedTuple):
    name: str
    place: Place
    inputs: Mapping[str, Any]
    now: datetime | None
    # None unsets a name.
    env: Mapping[str, str | None]
    secrets: Mapping[str, str | None]
    mocks: Mapping[str, Sequence[Answer]]
    expected: Expected
    ask: str | None
    # What the planner answers, in turn.
    patches: Sequence[Any]


class Suite(NamedTuple):
    # The test file's path, as it is shown.
    name: str
    loaded: LoadedWorkflow
    cases: Sequence[Case]


class Verdict(NamedTuple):
    case: Case
    # Why the case failed; it passed if there are none.
    failures: Sequence[str]
    # What went wrong in its run, which often explains them.
    errors: Sequence[str]
    seconds: float

    @property
    def account(self) -> str:
        return "\n".join([*self.failures, *self.errors])
