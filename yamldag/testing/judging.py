"""Compares a finished run with a case's expectations, and formats the verdict. Values are masked only for display."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from yamldag.core.diagnostics import counted
from yamldag.core.errors import CallError
from yamldag.core.json_text import write_json
from yamldag.core.states import ENDED
from yamldag.core.tool import Args
from yamldag.core.values import Absent, Blob, Scope, extend_scope
from yamldag.language.expressions import Expression
from yamldag.language.expressions.paths import Key
from yamldag.report.report import Report
from yamldag.runtime.node_run import NodeRun
from yamldag.runtime.outcome import Outcome, read_blob, view_of
from yamldag.runtime.setup import Setup
from yamldag.runtime.tasks import Task
from yamldag.runtime.workflow import WorkflowResult
from yamldag.secrets import StoredValue, Vault
from yamldag.testing.mocks import Mocks
from yamldag.testing.reading import Case, Expected

NOTHING = Absent("there is none", False)
SHOWN_CHARACTERS = 600
SHOWN_ENTRIES = 10
# XML has no way to write these, not even as character references.
NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class CaseVerdict(NamedTuple):
    case: Case
    # Why the case failed; it passed if there are none.
    failures: Sequence[str]
    # What went wrong in its run, which often explains them.
    errors: Sequence[str]
    seconds: float

    @property
    def details(self) -> str:
        return "\n".join([*self.failures, *self.errors])


class Observed(NamedTuple):
    """A finished run with its real values, where its report has masked ones."""

    report: Report
    outputs: dict[str, Any]
    # What the next run would begin with.
    state: dict[str, Any]
    # What `expect.that` reads.
    scope: Scope
    mocks: Mocks
    vault: Vault


def observe(report: Report, setup: Setup, mocks: Mocks) -> Observed:
    outputs, live = report.outputs, {}
    for task in _with_ancestors(call.node_run for call in mocks.prepared.values()):
        if not hasattr(task, "result"):  # It waits for an approval.
            continue
        if isinstance(task, NodeRun):
            live[task.id] = task.result
        elif isinstance(task.result, WorkflowResult):
            outputs = {name: read_blob(value) for name, value in task.result.outputs.items()}
            live |= task.result.outcomes
    nodes = {node_id: _view(report, node_id, live.get(node_id)) for node_id in report.nodes}
    run = {**setup.names["run"], "status": report.status, "error": report.error}
    saved = {name: setup.store.unpack(StoredValue(*each))[0] for name, each in report.record.saved_state.items()}
    state = {**setup.scope.get("state", {}), **saved}
    scope = extend_scope(setup.scope, {"nodes": nodes, "outputs": outputs, "state": state, **nodes, "run": run})
    return Observed(report, outputs, state, scope, mocks, setup.vault)


def _with_ancestors(tasks: Iterable[Task]) -> Iterator[Task]:
    found = list(tasks)
    visited = set(found)
    for task in found:
        yield task
        if task.parent and task.parent not in visited:
            visited.add(task.parent)
            found.append(task.parent)


def _view(report: Report, node_id: str, outcome: Outcome | None) -> dict[str, Any]:
    if outcome is None:  # It made no call, so the report is complete.
        node: Any = report.nodes[node_id]
        if node.status not in ENDED:
            return {"status": node.status, "error": None, "output": Absent("the node has not ended", False)}
        outcome = Outcome(node.status, node.output, error=node.error)
    return view_of(outcome, is_loop=True)


def failures(expected: Expected, observed: Observed) -> Iterator[str]:
    yield from observed.mocks.blocked.values()
    if expected.status not in (None, observed.report.status):
        yield f"status: expected {expected.status}, got {observed.report.status}"
    for node_id, status in expected.nodes.items():
        yield from _node_failures(node_id, status, observed)
    for name, value in expected.outputs.items():
        yield from _differences(f"outputs.{name}", value, observed.outputs.get(name, NOTHING), observed)
    for name, value in expected.state.items():
        yield from _differences(f"state.{name}", value, observed.state[name], observed)
    for key, calls in expected.calls.items():
        yield from _call_failures(key, calls, observed)
    for condition in expected.that:
        yield from _condition_failures(condition, observed)


def run_errors(observed: Observed) -> list[str]:
    nodes = observed.report.nodes.values()
    errors = [
        f"{node.id} {node.status} ({node.error['kind']}): {node.error['message']}" for node in nodes if node.error
    ]
    errors += observed.mocks.unanswered.values()
    return _first_few(errors) or ([f"the run's error: {observed.report.error}"] if observed.report.error else [])


def _node_failures(node_id: str, status: str, observed: Observed) -> Iterator[str]:
    node = observed.report.nodes.get(node_id)
    if node is None:
        yield f"nodes.{node_id}: expected {status}, but the run had no such node"
    elif node.status != status:
        reason = f" ({node.reason})" if node.reason else ""
        yield f"nodes.{node_id}: expected {status}, got {node.status}{reason}"


def _call_failures(key: str, expected: Sequence[Args], observed: Observed) -> Iterator[str]:
    made = observed.mocks.arguments_for(key)
    if len(made) != len(expected):
        head = f"calls.{key}: expected {counted(len(expected), 'call')}, got {len(made)}"
        yield "\n  ".join([head, *_first_few([_shown(args, observed) for args in made])])
        return
    for index, (listed, args) in enumerate(zip(expected, made, strict=True)):
        for name, value in listed.items():
            yield from _differences(f"calls.{key}[{index}].{name}", value, args.get(name, NOTHING), observed)


def _condition_failures(condition: Expression, observed: Observed) -> Iterator[str]:
    try:
        if condition.holds(observed.scope):
            return
    except CallError as problem:
        yield f"that: {observed.vault.mask(problem.message)}"
        return
    paths = dict.fromkeys(read.path for read in condition.reads)
    values = [f"{'.'.join(map(str, path))} is {_shown(_value_at(observed.scope, path), observed)}" for path in paths]
    yield "\n  ".join([f"that: expected true, got false: {condition.source}", *values])


def _value_at(value: Any, path: Sequence[Key]) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return NOTHING
    return value


def _differences(where: str, expected: Any, actual: Any, observed: Observed) -> list[str]:
    """Describes each innermost place at which two values differ, so that one wrong cell of a large table stands out."""
    return _first_few(
        [
            f"{observed.vault.mask(at)}:\n  expected {_shown(wanted, observed)}\n  got      {_shown(got, observed)}"
            for at, wanted, got in _unequal_parts(where, expected, actual)
        ]
    )


def _unequal_parts(where: str, expected: Any, actual: Any) -> Iterator[tuple[str, Any, Any]]:
    actual = read_blob(actual)
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from _unequal_parts(f"{where}.{key}", expected.get(key, NOTHING), actual.get(key, NOTHING))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from _unequal_parts(f"{where}[{index}]", *pair)
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        yield where, expected, actual


def _shown(value: Any, observed: Observed) -> str:
    if isinstance(value, Absent):
        return "nothing"
    text = write_json(observed.vault.mask_value(read_blob(value)), default=_described)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}... ({len(text):,} characters)"


def _described(value: bytes | Blob | Absent) -> str:
    if isinstance(value, Absent):
        return "<nothing>"
    return f"<{value.size if isinstance(value, Blob) else len(value):,} bytes>"


def _first_few(lines: list[str]) -> list[str]:
    left_out = len(lines) - SHOWN_ENTRIES
    return [*lines[:SHOWN_ENTRIES], f"and {left_out:,} more"] if left_out > 0 else lines


def junit_xml(verdicts: Mapping[str, Sequence[CaseVerdict]]) -> bytes:
    """Returns JUnit XML, which CI systems read. `verdicts` is keyed by test file."""
    root = Element("testsuites", _totals("yamldag", [verdict for each in verdicts.values() for verdict in each]))
    for file, of_file in verdicts.items():
        suite = SubElement(root, "testsuite", _totals(file, of_file))
        suite.extend([_test_case(file, verdict) for verdict in of_file])
    indent(root)
    text = NOT_XML.sub(lambda match: ascii(match[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _totals(name: str, verdicts: Sequence[CaseVerdict]) -> dict[str, str]:
    return {
        "name": name,
        "tests": str(len(verdicts)),
        "failures": str(sum(bool(verdict.failures) for verdict in verdicts)),
        "errors": "0",
        "time": f"{sum(verdict.seconds for verdict in verdicts):.3f}",
    }


def _test_case(file: str, verdict: CaseVerdict) -> Element:
    element = Element("testcase", name=verdict.case.name, classname=file, file=file, time=f"{verdict.seconds:.3f}")
    if verdict.failures:
        SubElement(element, "failure", message=" ".join(verdict.failures[0].split())).text = verdict.details
    return element
