"""Each workflow of the project as a tool."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.core.values import Constant
from yamldag.language.schemas.keywords import map_subschemas
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options
from yamldag.server.mcp.offers import Offer
from yamldag.service.confinement import confined_inputs
from yamldag.service.loading import admit_source, toolbox
from yamldag.service.served import admit_each
from yamldag.service.validation import workflow_files
from yamldag.workflow.model import Declared, Workflow
from yamldag.workflow.shelf import Shelf

# What model providers take as a tool's name.
NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
LONGEST_NAME = 64


def workflow_offers(root: Path, taken: Collection[str], leave_out: Callable[[Path, str], None]) -> dict[str, Offer]:
    offers: dict[str, Offer] = {}
    for path, admitted in admit_each(workflow_files(root), root):
        if isinstance(admitted, InvalidWorkflow):
            leave_out(path, next(str(each) for each in admitted.diagnostics if each.severity == "error"))
            continue
        workflow = admitted.workflow
        names = map(_tool_name, (workflow.name, str(path.relative_to(root).with_suffix(""))))
        if name := next((each for each in names if each not in offers and each not in taken), None):
            offers[name] = Offer(name, _description(workflow), input_schema(workflow), partial(_run, path, root))
        else:
            leave_out(path, f"there already is a tool '{workflow.name}'; give the workflow another name")
    return offers


def _tool_name(text: str) -> str:
    return NOT_IN_A_NAME.sub("_", text)[-LONGEST_NAME:]


def _description(workflow: Workflow) -> str:
    return str(workflow.source.get("description") or f"Run the workflow {workflow.name}.").strip()


async def _run(path: Path, root: Path, given: Mapping[str, Any]) -> Session:
    """The files are read again, so that the rules are those in force now."""
    admitted = await anyio.to_thread.run_sync(admit_source, path, Shelf(toolbox()))
    return Session(admitted, Options(confined_inputs(admitted.workflow, given, root)))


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
