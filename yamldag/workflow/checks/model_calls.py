"""Checks calls to models: the model's name is valid, and no argument contains a secret."""

from collections.abc import Mapping, Sequence
from typing import Any

from yamldag.core.tool import MODEL_HINT, PROVIDER_KEYS, is_model_name
from yamldag.language.document.document import Place
from yamldag.workflow.model import CompiledWorkflow, Node, Reference
from yamldag.workflow.sensitivity import reads_sensitive

# A location that can hold a value, such as `("env", "TOKEN")` or `("args", "prompt")`.
Slot = tuple[object, ...]
# The slots that hold a secret, each with the node's reference that brought it, if any.
Tainted = dict[Slot, Reference | None]
HINT = "a model never gets a secret; let a named tool use it, and pass on only what the model needs"


def check_model_calls(workflow: CompiledWorkflow) -> None:
    check_model_name(workflow.planner.model, workflow.place / "planner" / "model")
    nodes = workflow.nodes
    if not (model_nodes := [node for node in nodes.values() if node.base.callee.tool.asks_model]):
        return
    secrets: Tainted = dict.fromkeys(("env", name) for name in (*workflow.secrets, *PROVIDER_KEYS))
    inherited_taint: Tainted = dict.fromkeys(_propagate(secrets, workflow.references, 0, {}))
    for node in model_nodes:
        place = node.entry.place
        check_model_name(
            node.base.static.get("model"), place / "args" / "model" if node.base is node.tool_call else place
        )
        for culprit in _tainted_arguments(node, inherited_taint, nodes):
            _report(node, culprit)


def check_model_name(name: Any, place: Place) -> None:
    if isinstance(name, str) and not is_model_name(name):
        place.error("bad-model", f"'{name}' is not a model's name", MODEL_HINT)


def _tainted_arguments(node: Node, inherited_taint: Tainted, nodes: Mapping[str, Node]) -> list[Reference | None]:
    """Follows each secret down through the named tools, to the arguments of the tool that asks the model."""
    tainted = _propagate(inherited_taint, node.references, len(node.entry.place.at), nodes)
    for body in (tool_call.callee.body for tool_call in node.tool_call.chain() if tool_call.callee.body):
        given = {("params", slot[1]): each for slot, each in tainted.items() if slot[0] == "args"}
        variables = {slot: each for slot, each in tainted.items() if slot[0] == "env"}
        inherited = given | variables
        tainted = {
            slot: inherited.get(each.read.path[:2]) if each and slot not in inherited else each
            for slot, each in _propagate(inherited, body.references, 2, {}).items()
        }
    return [each for slot, each in tainted.items() if slot[0] == "args"]


def _propagate(known: Tainted, references: Sequence[Reference], depth: int, nodes: Mapping[str, Node]) -> Tainted:
    """Adds the slots that read a tainted one. `depth` is the key depth of their node, tool or workflow."""
    tainted, size = dict(known), -1
    while size < (size := len(tainted)):
        for reference in references:
            if reads_sensitive(reference, nodes) or _reads(reference, tainted):
                slot = reference.place.at[depth : depth + 2]
                tainted.setdefault(("item",) if slot[0] in ("foreach", "matrix") else slot, reference)
    return tainted


def _reads(reference: Reference, tainted: Tainted) -> bool:
    path = reference.read.path
    return path[:2] in tainted or path[:1] in tainted or (len(path) == 1 and any(path == each[:1] for each in tainted))


def _report(node: Node, culprit: Reference | None) -> None:
    tool = node.base.callee.tool.name
    if culprit is None:
        (node.entry.place / "tool").error("secret-to-model", f"{node.tool} would pass a secret to {tool}", HINT)
        return
    read, place, _ = culprit
    message = f"{'.'.join(map(str, read.path[:2]))} is secret or sensitive, so it can't be an argument of {tool}"
    place.error("secret-to-model", message, HINT, highlight=str(read.path[0]), offset=read.offset)
