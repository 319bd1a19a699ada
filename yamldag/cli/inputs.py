"""A run's inputs, from `-i` and `--inputs`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, suggest
from yamldag.core.errors import Refused
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document, read_text
from yamldag.language.schemas.schema import LIST_HINT, anchor_paths, may_be_several_items
from yamldag.workflow.model import Workflow


def gather_inputs(workflow: Workflow, pairs: Sequence[str], file: Path | None) -> dict[str, Any]:
    schemas = {name: declared.schema for name, declared in workflow.inputs.items()}
    from_file = _read_file(workflow, file) if file else {}
    if file:
        anchor_paths(from_file, schemas, file.parent)
    typed: dict[str, Any] = {}
    for pair in pairs:
        name, value = _read_pair(workflow, pair)
        if typed.setdefault(name, value) != value:
            raise Refused(f"-i {name} is given twice; for a list, write -i '{name}=[a, b]'")
    anchor_paths(typed, schemas, Path())
    return {**from_file, **typed}


def _read_pair(workflow: Workflow, pair: str) -> tuple[str, Any]:
    name, equals, text = pair.partition("=")
    if not equals:
        raise Refused(f"-i takes NAME=VALUE, as in -i {name if name in workflow.inputs else 'day'}=VALUE")
    if name not in workflow.inputs:
        raise Refused(f"-i: unknown input '{name}'; {suggest(name, workflow.inputs, 'inputs')}")
    try:
        return name, workflow.inputs[name].shape.from_text(text)
    except ValueError as problem:
        raise Refused(f"-i {name}: {problem}") from None


def _read_file(workflow: Workflow, file: Path) -> dict[str, Any]:
    found: list[Diagnostic] = []
    place = Place(parse_document(read_text(file), str(file), found), (), found)
    written = {} if place.document.value is None else place.document.value
    inputs = {}
    if not isinstance(written, dict):
        place.error("not-a-mapping", "a file of inputs is a mapping", "write one `NAME: VALUE` a line")
        raise InvalidWorkflow(found)
    for name, value in written.items():
        if name not in workflow.inputs:
            (place / name).error(
                "unknown-input", f"unknown input '{name}'", suggest(name, workflow.inputs, "inputs"), key=True
            )
        else:
            inputs[name] = None if value is None else workflow.inputs[name].shape.conform(value, place / name)
            _check_lists(value, inputs[name], place / name)
    if found:
        raise InvalidWorkflow(found)
    return inputs


def _check_lists(written: Any, converted: Any, place: Place) -> None:
    """A lone value counts as a list of one, but `hosts: a, b` without quotes must not."""
    if isinstance(converted, list) and may_be_several_items(written) and not place.document.is_quoted(place.at):
        place.error("wrong-type", "expected a list, got text that could be one item or several", LIST_HINT)
    elif isinstance(written, dict) and isinstance(converted, dict):
        for key in written.keys() & converted.keys():
            _check_lists(written[key], converted[key], place / key)
    elif isinstance(written, list) and isinstance(converted, list):
        for index, (before, after) in enumerate(zip(written, converted, strict=True)):
            _check_lists(before, after, place / index)
