"""Paths that come from outside, as from a model or a web request, stay inside the project."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from yamldag.core.errors import Refused
from yamldag.language.schemas.keywords import Mismatch
from yamldag.language.schemas.subschema import Facet
from yamldag.record.folder import StateFolder
from yamldag.workflow.model import Workflow

# They hold secrets and the journal.
PRIVATE = (".env", ".yamldag", ".git")


def confined_path(path: str, root: Path) -> Path:
    """The real path, with links followed. Raises Refused."""
    if "\0" in path:
        raise Refused("a path can't hold a NUL character")
    top = Path(os.path.realpath(root))
    real = Path(os.path.realpath(top / os.path.expanduser(path)))
    if not real.is_relative_to(top):
        raise Refused(f"{path!r} is outside the project; give a path inside it, from its root")
    state = Path(os.path.realpath(StateFolder(top, os.environ).path))
    is_state = real.is_relative_to(state) and not top.is_relative_to(state)
    if is_state or any(part.casefold() in PRIVATE for part in real.relative_to(top).parts):
        raise Refused(f"{path!r} is private to the project; give another path")
    return real


def confined_inputs(workflow: Workflow, given: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """Each `format: path`, at any depth, starts from the project's root and stays inside it. Raises Refused."""
    inputs = dict(given)
    for name, declared in workflow.inputs.items():
        if name in given:
            with suppress(Mismatch):  # The run's own check refuses it, along with any others.
                facet = Facet(declared.schema, declared.schema)
                inputs[name] = _confined(declared.shape.accept(given[name]), [facet], name, root)
    return inputs


def _confined(value: Any, facets: list[Facet], name: str, root: Path) -> Any:
    facets = [each for facet in facets for each in _describing(value, facet)]

    def entry(step: str | int) -> Any:
        return _confined(value[step], [each for facet in facets for each in facet.for_step(step)], name, root)

    if isinstance(value, dict):
        return {key: entry(key) for key in value}
    if isinstance(value, list):
        return [entry(index) for index in range(len(value))]
    is_path = isinstance(value, str) and any(facet.schema.get("format") == "path" for facet in facets)
    return _inside(value, name, root) if is_path and value else value


def _describing(value: Any, facet: Facet) -> Iterator[Facet]:
    yield facet
    branches = [branch for choice in facet.choices for branch in choice if branch.fits(value)]
    for part in (*facet.parts_for(value), *branches):
        yield from _describing(value, part)


def _inside(path: str, name: str, root: Path) -> str:
    try:
        return str(confined_path(path, root))
    except Refused as refusal:
        raise Refused(f"input '{name}': {refusal}") from None
