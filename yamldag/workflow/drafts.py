"""A workflow as it is written, fitted to the schema: what patches edit and the compiler reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.values import kind_of
from yamldag.language.document.document import Place
from yamldag.language.schemas.schema import format_schema
from yamldag.workflow import fields
from yamldag.workflow.model import SourceEntry

# The keys that hold entries, with the definition in the schema that each entry must fit.
ENTRY_KEYS = {"nodes": "node", "finally": "node", "tools": "tool"}


class Draft(NamedTuple):
    source: Mapping[str, Any]
    place: Place
    path: Path | None
    nodes: Mapping[str, SourceEntry]
    final: Mapping[str, SourceEntry]
    tools: Mapping[str, SourceEntry]
    whole: bool
    # The failed nodes that patches have removed, with their errors.
    retired: Mapping[str, Any] = {}


def read_draft(place: Place, path: Path | None, form: str = "workflow") -> Draft:
    """Read a workflow, or with the form `config` a project's settings. What does not fit is reported and left out."""
    written = place.document.value
    if written is None and form == "config":
        written = {}
    _refuse_unless_workable(written, place, form)
    reported = len(place.found)
    validator = format_schema(form)
    source = validator.conform(written, place)
    whole = len(place.found) == reported
    sections = [_entries(source, key, place, whole) for key in ENTRY_KEYS]
    if not whole:
        source = fields.fitting_keys(validator, {key: value for key, value in source.items() if key not in ENTRY_KEYS})
    return Draft(source, place, path, sections[0], sections[1], sections[2], whole)


def _refuse_unless_workable(written: Any, place: Place, form: str) -> None:
    if not isinstance(written, dict):
        found = "empty" if written is None else kind_of(written)
        hint = "start with `nodes:`, and put each node under its id" if form == "workflow" else None
        place.error("not-a-mapping", f"a {form} is a mapping, but this file is {found}", hint)
    elif sum(len(written[key]) for key in ENTRY_KEYS if isinstance(written.get(key), dict)) > limits.NODES:
        # To find the place of `nodes`, the whole of a huge file would be parsed a second time.
        message = f"a workflow holds at most {limits.NODES:,} nodes"
        place.found.append(Diagnostic(place.document.name, 1, 1, "error", "limit", message, "split it"))
    else:
        return
    raise InvalidWorkflow(place.found)


def _entries(source: Mapping[str, Any], key: str, place: Place, whole: bool) -> dict[str, SourceEntry]:
    section = source.get(key)
    if not isinstance(section, dict):
        return {}
    place = place / key
    if whole:
        return {name: SourceEntry(written, place / name) for name, written in section.items()}
    validator = format_schema(f"workflow#/$defs/{ENTRY_KEYS[key]}")
    return {
        name: SourceEntry(written, place / name)
        if fields.fits(validator, written)
        else SourceEntry(fields.fitting_keys(validator, written), place / name, whole=False)
        for name, written in section.items()
    }
