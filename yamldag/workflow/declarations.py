"""A workflow's `inputs` and a named tool's `params`."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from yamldag.core.graph import Graph
from yamldag.core.values import Constant
from yamldag.language.document.document import Place
from yamldag.language.schemas.schema import Shape
from yamldag.language.schemas.user_schema import check_schema
from yamldag.workflow.checks.spelling import check_path_variables
from yamldag.workflow.model import Declared
from yamldag.workflow.scope import Site, has_reference

SHORTHAND_TYPES = ((bool, "boolean"), (int, "integer"), (Decimal, "number"), (str, "string"), (list, "array"))


def compile_declarations(source: Mapping[str, Any], place: Place, site: Site, root: str) -> dict[str, Declared]:
    """A default may read the others through `root`, so each comes after those that it reads."""
    declared, needs = {}, {}
    for name, written in source.items():
        mentioned = len(site.mentions)
        declared[name] = _declare(written, place / name, site)
        paths = [mention.read.path for mention in site.mentions[mentioned:]]
        needs[name] = list({str(path[1]): None for path in paths if path[0] == root and path[1:] and path[1] in source})
    graph = Graph(needs)
    for cycle in graph.cycles():
        (place / cycle[0]).error("cycle", f"these defaults read each other: {' -> '.join(cycle)}", key=True)
    return {name: declared[name] for name in (*graph.order, *declared)}


def _declare(written: Any, place: Place, site: Site) -> Declared:
    if written is None:
        return Declared({"type": "string"}, Shape({"type": "string"}), None, place)
    if not isinstance(written, dict):
        schema = {"type": next(name for python_type, name in SHORTHAND_TYPES if isinstance(written, python_type))}
        default = site.value(written, place)
        schema = schema if type(default) is Constant else {}
        return Declared({**schema, "default": written}, Shape(schema), default, place)
    schema = check_schema({key: value for key, value in written.items() if key != "default"}, place)
    shape = Shape(schema)
    if "default" not in written:
        return Declared(schema, shape, None, place)
    # A null default makes it optional, whatever its type.
    value = written["default"]
    value = None if value is None else shape.conform(value, place / "default", defer=has_reference)
    if isinstance(value, str) and schema.get("format") == "path":
        check_path_variables(value, place / "default")
    return Declared({**schema, "default": value}, shape, site.value(value, place / "default"), place)
