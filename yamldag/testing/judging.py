"""Expected against actual. Values are compared whole, and masked only when they are shown."""

from collections.abc import Iterator, Sequence
from typing import Any

from yamldag.core.diagnostics import counted
from yamldag.core.errors import CallError
from yamldag.core.json_text import write_json
from yamldag.core.tool import Args
from yamldag.core.values import Absent, Blob
from yamldag.language.expressions import Expression
from yamldag.language.expressions.paths import Key
from yamldag.runtime.outcome import loaded
from yamldag.testing.model import Expected
from yamldag.testing.observing import Observed

NOTHING = Absent("there is none", False)
SHOWN_CHARACTERS = 600
SHOWN_ENTRIES = 10


def failures(expected: Expected, seen: Observed) -> Iterator[str]:
    yield from seen.mocks.barred.values()
    if expected.status not in (None, seen.report.status):
        yield f"status: expected {expected.status}, got {seen.report.status}"
    for node_id, status in expected.nodes.items():
        yield from _node_failures(node_id, status, seen)
    for name, value in expected.outputs.items():
        yield from _differences(f"outputs.{name}", value, seen.outputs.get(name, NOTHING), seen)
    for key, calls in expected.calls.items():
        yield from _call_failures(key, calls, seen)
    for condition in expected.that:
        yield from _condition_failures(condition, seen)


def run_errors(seen: Observed) -> list[str]:
    nodes = seen.report.nodes.values()
    errors = [
        f"{node.id} {node.status} ({node.error['kind']}): {node.error['message']}" for node in nodes if node.error
    ]
    errors += seen.mocks.unanswered.values()
    return _first_few(errors) or ([f"the run's error: {seen.report.error}"] if seen.report.error else [])


def _node_failures(node_id: str, status: str, seen: Observed) -> Iterator[str]:
    node = seen.report.nodes.get(node_id)
    if node is None:
        yield f"nodes.{node_id}: expected {status}, but the run had no such node"
    elif node.status != status:
        reason = f" ({node.reason})" if node.reason else ""
        yield f"nodes.{node_id}: expected {status}, got {node.status}{reason}"


def _call_failures(key: str, expected: Sequence[Args], seen: Observed) -> Iterator[str]:
    made = seen.mocks.arguments_for(key)
    if len(made) != len(expected):
        head = f"calls.{key}: expected {counted(len(expected), 'call')}, got {len(made)}"
        yield "\n  ".join([head, *_first_few([_shown(args, seen) for args in made])])
        return
    for index, (listed, args) in enumerate(zip(expected, made, strict=True)):
        for name, value in listed.items():
            yield from _differences(f"calls.{key}[{index}].{name}", value, args.get(name, NOTHING), seen)


def _condition_failures(condition: Expression, seen: Observed) -> Iterator[str]:
    try:
        if condition.holds(seen.scope):
            return
    except CallError as problem:
        yield f"that: {seen.vault.mask(problem.message)}"
        return
    paths = dict.fromkeys(read.path for read in condition.reads)
    values = [f"{'.'.join(map(str, path))} is {_shown(_value_at(seen.scope, path), seen)}" for path in paths]
    yield "\n  ".join([f"that: expected true, got false: {condition.source}", *values])


def _value_at(value: Any, path: Sequence[Key]) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return NOTHING
    return value


def _differences(where: str, expected: Any, actual: Any, seen: Observed) -> list[str]:
    """Each innermost place at which two values differ, so that one wrong cell of a large table stands out."""
    return _first_few(
        [
            f"{seen.vault.mask(at)}:\n  expected {_shown(wanted, seen)}\n  got      {_shown(got, seen)}"
            for at, wanted, got in _unequal_parts(where, expected, actual)
        ]
    )


def _unequal_parts(where: str, expected: Any, actual: Any) -> Iterator[tuple[str, Any, Any]]:
    actual = loaded(actual)
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from _unequal_parts(f"{where}.{key}", expected.get(key, NOTHING), actual.get(key, NOTHING))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from _unequal_parts(f"{where}[{index}]", *pair)
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        yield where, expected, actual


def _shown(value: Any, seen: Observed) -> str:
    if isinstance(value, Absent):
        return "nothing"
    text = write_json(seen.vault.mask_value(loaded(value)), default=_described)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}... ({len(text):,} characters)"


def _described(value: bytes | Blob | Absent) -> str:
    if isinstance(value, Absent):
        return "<nothing>"
    return f"<{value.size if isinstance(value, Blob) else len(value):,} bytes>"


def _first_few(lines: list[str]) -> list[str]:
    left_out = len(lines) - SHOWN_ENTRIES
    return [*lines[:SHOWN_ENTRIES], f"and {left_out:,} more"] if left_out > 0 else lines
