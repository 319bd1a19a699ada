"""A workflow's inputs, as a calling model sees and gives them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from yamldag.compiler.model import Declared, Workflow
from yamldag.core.errors import Refused
from yamldag.core.values import Constant
from yamldag.document import Mismatch
from yamldag.document.facet import Facet
from yamldag.document.keywords import map_subschemas

# They hold secrets and the journal, which no model may reach.
PRIVATE = (".env", ".yamldag", ".git")


def input_schema(workflow: Workflow) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: _property(name, declared) for name, declared in workflow.inputs.items()},
        "required": [name for name, declared in workflow.inputs.items() if declared.default is None],
        "additionalProperties": False,
    }


def _property(name: str, declared: Declared) -> Any:
    """A default is shown only if it is a value: a model would copy a reference as it stands."""
    is_value = type(declared.default) is Constant and declared.default.value is not None
    schema = {key: value for key, value in declared.schema.items() if key != "default" or is_value}
    return _moved(schema, f"#/properties/{name}")


def _moved(schema: Any, place: str) -> Any:
    """An input's pointers start from its own schema, which now stands inside a larger one."""
    if not isinstance(schema, Mapping):
        return schema
    moved = map_subschemas(schema, lambda inner, _: _moved(inner, place))
    if (pointer := moved.get("$ref", "")) == "#" or pointer.startswith("#/"):
        moved["$ref"] = place + pointer[1:]
    return moved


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
    if "\0" in path:
        raise Refused(f"input '{name}': a path can't hold a NUL character")
    top = Path(os.path.realpath(root))
    real = Path(os.path.realpath(top / os.path.expanduser(path)))
    if not real.is_relative_to(top):
        raise Refused(f"input '{name}': {path!r} is outside the project; give a path inside it, from its root")
    if any(part.casefold() in PRIVATE for part in real.relative_to(top).parts):
        raise Refused(f"input '{name}': {path!r} is private to the project; give another path")
    return str(real)
