"""A workflow's inputs, from what its caller gives."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from yamldag.calls.frames import Inner
from yamldag.calls.prepare import fill_defaults
from yamldag.calls.recent import Recent
from yamldag.compiler.model import Workflow
from yamldag.core.diagnostics import suggest
from yamldag.core.errors import CallError
from yamldag.core.values import Scope, normalize
from yamldag.document import Shape


class InputProblem(NamedTuple):
    name: str
    code: str
    message: str
    hint: str | None = None


class BadInputs(CallError):
    def __init__(self, problems: list[InputProblem]) -> None:
        super().__init__("args", "; ".join(problem.message for problem in problems))
        self.problems = problems


def resolve_inputs(
    workflow: Workflow, given: Mapping[str, Any], names: Scope, recent: Recent | None = None
) -> dict[str, Any]:
    """Convert and check them, and fill in the defaults. Raises CallError."""
    problems = [
        InputProblem(name, "unknown-input", f"unknown input '{name}'", suggest(name, workflow.inputs, "inputs"))
        for name in given
        if name not in workflow.inputs
    ]
    inputs, recent = {}, recent or Recent()
    for name, declared in workflow.inputs.items():
        if name in given:
            try:
                inputs[name] = recent.result(declared.shape, given[name], partial(_accepted, declared.shape))
            except ValueError as problem:
                # As in a file, a null for an optional input counts as not given.
                if given[name] is not None or declared.default is None:
                    problems.append(InputProblem(name, "bad-input", f"input '{name}': {problem}"))
        elif declared.default is None:
            hint = f"give it, as with -i {name}=VALUE, or add a default"
            problems.append(InputProblem(name, "missing-input", f"the input '{name}' is required", hint))
    if problems:
        raise BadInputs(problems)
    fill_defaults(inputs, workflow.inputs, Inner(names, inputs=inputs), "input")
    return inputs


def _accepted(shape: Shape, value: Any) -> Any:
    return normalize(shape.accept(value))
