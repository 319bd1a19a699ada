"""Whether an edit changes what a node gives. A new timeout, description or pool leaves its result good."""

import re
from collections.abc import Mapping
from typing import Any

from yamldag.compiler.model import Node, Workflow

CALL_KEYS = ("tool", "args", "run", "env", "params", "parse", "returns", "output")
NODE_KEYS = (*CALL_KEYS, "when", "join", "foreach", "matrix", "poll", "once")


def meaning(node: Node, workflow: Workflow, degraded: bool) -> Any:
    bodies = [use.callee.body.source for use in node.use.chain() if use.callee.body]
    written = [_part(node.entry.source, NODE_KEYS), *(_part(body, CALL_KEYS) for body in bodies)]
    inputs = [mention.read.path[1:2] for mention in node.mentions if mention.read.path[0] == "inputs"]
    variables = workflow.source.get("env", {})
    # A script reads a variable by naming it, with no reference.
    words = set(re.findall(r"\w+", repr(written))) if variables else ()
    return (
        repr(written),
        sorted(node.needs),
        node.texts,
        {
            name: repr(each.schema.get("default"))
            for name in (workflow.inputs if () in inputs else (str(path[0]) for path in inputs))
            if (each := workflow.inputs.get(name))
        },
        {name: repr(value) for name, value in variables.items() if name in words},
        (node.on_failure, repr(node.entry.source.get("fallback"))) if degraded else None,
    )


def _part(source: Mapping[str, Any], keys: tuple[str, ...]) -> list[Any]:
    return [_ordered(source.get(key)) for key in keys]


def _ordered(value: Any) -> Any:
    """The order of keys means nothing, while 1, true and a decimal's spelling all differ."""
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(each) for each in value] if isinstance(value, list) else getattr(value, "text", value)
