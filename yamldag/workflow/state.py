"""Compiles a workflow's `state`: the values that one run leaves for the next."""

from collections.abc import Mapping
from typing import Any

from yamldag.language.document.document import Place
from yamldag.workflow.model import Node, Output, StateValue
from yamldag.workflow.scope import CompileScope
from yamldag.workflow.sensitivity import reads_sensitive


def compile_state(
    source: Mapping[str, Any], place: Place, compile_scope: CompileScope, nodes: Mapping[str, Node]
) -> dict[str, StateValue]:
    """`nodes` holds all the workflow's nodes, though `compile_scope` lets `next` read none under `finally`."""
    state = {}
    for name, written in source.items():
        if "$<" in repr(written.get("default")):
            hint = f"leave the default out, and read it as $<state.{name} | default(...)>"
            (place / name / "default").error("not-literal", "a state's default can't hold a reference", hint)
        following = None
        if "next" in written:
            references = compile_scope.references = []
            bind = compile_scope.value(written["next"], place / name / "next")
            following = Output(bind, references, any(reads_sensitive(each, nodes) for each in references))
        state[name] = StateValue(written.get("default"), following)
    if state and "state" in nodes:
        message = "'state' is a reserved word in a workflow that has `state`"
        nodes["state"].entry.place.error("reserved-id", message, "rename it, say to state_node", key=True)
    for node in nodes.values():
        if node.child and node.child.state:
            # Saved at the child's end, a value would pass over work that the caller can still fail to finish.
            message = f"{node.child.name} has `state`, which only a workflow that runs by itself can have"
            hint = "move `state` to this workflow, pass the value as an input, and read the next from the outputs"
            node.entry.place.error("child-state", message, hint, key=True)
    return state
