"""An agent's steps. Each of its tools gets a node with open arguments, which rules guard like any other."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, suggest
from yamldag.core.errors import CallError
from yamldag.core.values import UNKNOWN
from yamldag.language.document.document import Document, Place
from yamldag.workflow.fields import as_list
from yamldag.workflow.model import Callee, Catalogue, Node, SourceEntry, ToolCall
from yamldag.workflow.nodes import NodeContext, compile_node, known_idempotence
from yamldag.workflow.scope import CompileScope, FileContext
from yamldag.workflow.sensitivity import mark_node
from yamldag.workflow.sources import Sources
from yamldag.workflow.tool_calls import compile_use

# What a model may never choose, by tool.
BARRED_ARGS = {"llm": ("model", "max_tokens"), "agent": ("model", "max_tokens", "tools"), "template": ("file",)}
BY_A_MODEL = frozenset({("tool",)})


def tool_of(source: Mapping[str, Any]) -> str | None:
    tool: str | None = source.get("tool", "shell" if "run" in source else None)
    return tool


def tags_of_users(tool: str | None, entries: Iterable[SourceEntry]) -> list[str]:
    """A rule that knows a call by its node's tags must know a model's call of the same tool too."""
    return [tag for entry in entries if tool_of(entry.source) == tool for tag in as_list(entry.source.get("tags"))]


def open_steps(agent: Node, context: NodeContext, entries: Iterable[SourceEntry]) -> dict[str, Node]:
    names, place = agent.base.static.get("tools"), agent.entry.place / "args" / "tools"
    if names is UNKNOWN:
        place.error("not-literal", "an agent's tools can't come from a reference", "write their names out")
    steps = {}
    for index, name in enumerate(names if isinstance(names, list) else ()):
        callee = context.catalogue.get(name) if isinstance(name, str) else None
        if callee is None:
            hint = suggest(str(name), context.catalogue.all_tools(), "tools")
            (place / index).error("unknown-tool", f"unknown tool '{name}'", hint)
        elif callee.tool.role in ("workflow", "agent"):
            (place / index).error(
                "key-not-allowed", f"an agent can't call {name}", "list tools that make one call each"
            )
        else:
            steps[name] = open_step(agent, callee, tags_of_users(name, entries), context)
    return steps


def open_step(agent: Node, callee: Callee, tags: list[str], context: NodeContext) -> Node:
    source = {"tool": callee.tool.name, "tags": tags}
    step = compile_node(
        agent.id, SourceEntry(source, agent.entry.place, "model", False, model_wrote=BY_A_MODEL), context
    )
    step.tool_call.static.update(dict.fromkeys(callee.tool.params, UNKNOWN))
    mark_node(step, {})
    # The model deals with a step's failure, unless a rule says otherwise.
    step.on_failure = "fail_safe"
    return step


def with_model_arguments(step: Node, args: Mapping[str, Any]) -> Node:
    """The step with a model's arguments, which are data: no reference in them is followed. Raises CallError."""
    if barred := [name for name in BARRED_ARGS.get(step.tool, ()) if name in args]:
        raise CallError("policy", f"a model can't set {barred[0]} of {step.tool}")
    return with_arguments(step, args)


def with_arguments(step: Node, args: Mapping[str, Any]) -> Node:
    callee = step.tool_call.callee
    tool_call = _compile_call(step, {name: _escaped(value) for name, value in args.items() if value is not None})
    base = tool_call.chain()[-1]
    stated = "idempotent" in callee.settings or any("idempotent" in guard.rule.settings for guard in step.guards)
    return replace(
        step, tool_call=tool_call, base=base, idempotent=step.idempotent if stated else known_idempotence(base)
    )


def _compile_call(step: Node, args: Mapping[str, Any]) -> ToolCall:
    found: list[Diagnostic] = []
    source = {"tool": step.tool, "args": args}
    compile_scope = CompileScope(FileContext(step.tool_call.folder, Sources(), lambda path, asker: None), {})
    try:
        place = Place(Document.from_value(source, "<step>"), (), found)
        tool_call = compile_use(
            source, place, compile_scope, Catalogue({step.tool: step.tool_call.callee}, dict), whole=True
        )
    except InvalidWorkflow as problem:
        found = problem.diagnostics
    if errors := ["; ".join(filter(None, [each.message, each.hint])) for each in found if each.severity == "error"]:
        raise CallError("args", "; ".join(errors))
    return tool_call


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_escaped(each) for each in value]
    return value.replace("$<", "$$<") if isinstance(value, str) else value
