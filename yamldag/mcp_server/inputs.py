"""A workflow's inputs, as a calling model sees them."""

from collections.abc import Mapping
from typing import Any

from yamldag.compiler.model import Declared, Workflow
from yamldag.core.values import Constant
from yamldag.document.keywords import map_subschemas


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
