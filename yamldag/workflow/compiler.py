"""A whole workflow, from its draft."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from yamldag.core.diagnostics import suggest
from yamldag.core.globs import has_wildcard
from yamldag.core.pools import Pool
from yamldag.core.tool import NO_TIMEOUT
from yamldag.language.document.document import Place
from yamldag.workflow import fields
from yamldag.workflow.agent_steps import open_step, open_steps
from yamldag.workflow.catalogue import with_named_tools
from yamldag.workflow.checks import check_workflow
from yamldag.workflow.declarations import compile_declarations
from yamldag.workflow.drafts import Draft
from yamldag.workflow.echoes import drop_echoes
from yamldag.workflow.model import Catalogue, Node, Output, PlannerSettings, Workflow
from yamldag.workflow.nodes import NodeContext, report_unknown_pool
from yamldag.workflow.scope import RUN_FACTS, Names, Site, Surroundings
from yamldag.workflow.sections import RESERVED, compile_nodes, connect
from yamldag.workflow.sensitivity import is_sensitive_output, mark_sections

if TYPE_CHECKING:
    from yamldag.workflow.rules import Rule

DEFAULT_CONCURRENCY = 16
# Lays the rules over `nodes` and `finally`, and gives `Workflow.awaited`.
Enforce = Callable[[Mapping[str, Node], Mapping[str, Node]], Mapping["Rule", Node | None]]


class Inheritance(NamedTuple):
    """What a workflow gets from its project and its callers."""

    root: Path
    catalogue: Catalogue
    pools: Mapping[str, Pool]
    secrets: Collection[str]
    # Of the workflows that call it, for the names that it does not give a pool itself.
    callers_pools: Mapping[str, Pool] = {}


def compile_workflow(draft: Draft, inherited: Inheritance, around: Surroundings, enforce: Enforce) -> Workflow:
    """Problems go to the draft's list of diagnostics. With any error there, the result must not run."""
    source, place = draft.source, draft.place
    if not source.get("nodes") and draft.whole and draft.path:
        place.error("no-nodes", "this workflow has no nodes", "add `nodes:`, with each node under its id")
    secrets = list(dict.fromkeys([*fields.as_list(source.get("secrets")), *inherited.secrets]))
    around = replace(around, final_ids=draft.final)
    inputs = source.get("inputs", {})
    names: Names = {"inputs": inputs, "secrets": secrets, "env": None, "run": RUN_FACTS}
    pools = _pools(source, place, inherited)
    context = NodeContext(
        around,
        with_named_tools(inherited.catalogue, draft.tools, around, secrets, in_project=False),
        {**names, "this": ("key",)},
        readable=_readable(draft.nodes),
        section=draft.nodes,
        defaults=fields.settings(source.get("defaults", {}), place / "defaults"),
        pools=pools | {name: Pool(name) for name in _report_unknown_pools(draft, pools)},
    )
    main_nodes, final_nodes = compile_nodes(draft.nodes, context), _compile_finally(draft, context)
    for node in (*main_nodes.values(), *final_nodes.values()):
        if node.base.callee.tool.role == "agent":
            node.steps = open_steps(node, context, [*draft.nodes.values(), *draft.final.values()])
            node.turn = open_step(node, context.catalogue.known["llm"], [], context)
    awaited = enforce(main_nodes, final_nodes)
    main, final = connect(main_nodes), connect(final_nodes)
    nodes = {**main.nodes, **final.nodes}
    mark_sections((main, final), nodes)
    top = Site(around, names)
    workflow = Workflow(
        name=source.get("name") or (draft.path.stem if draft.path else "workflow"),
        identity=source.get("name") or _identity(draft.path, inherited.root),
        path=draft.path,
        folder=around.folder,
        source=source,
        place=place,
        inputs=compile_declarations(inputs, place / "inputs", top, "inputs"),
        secrets=secrets,
        env=fields.env(source, place, top),
        concurrency=int(source.get("concurrency", DEFAULT_CONCURRENCY)),
        pools=pools,
        timeout=fields.timeout(source["timeout"], place / "timeout") if "timeout" in source else NO_TIMEOUT,
        overlap=source.get("overlap", "skip" if "schedule" in source else "allow"),
        catalogue=context.catalogue,
        main=main,
        final=final,
        outputs=_outputs(source, place, Site(around, names, _readable(nodes)), nodes),
        mentions=top.mentions,
        size=len(main.nodes) + len(final.nodes),
        planner=_planner(
            source.get("planner", {}),
            place / "planner",
            Site(around, {"inputs": inputs, "run": RUN_FACTS}),
            context.catalogue,
        ),
        awaited=awaited,
        retired=draft.retired,
    )
    if "schedule" in source:
        from yamldag.workflow.schedule import read_schedule

        workflow.schedule = read_schedule(source["schedule"], place / "schedule", workflow.inputs)
    check_workflow(workflow)
    drop_echoes(draft)
    return workflow


def _readable(ids: Collection[str]) -> Collection[str]:
    return ids if RESERVED.isdisjoint(ids) else {name: None for name in ids if name not in RESERVED}


def _identity(path: Path | None, root: Path) -> str:
    return os.path.splitext(os.path.relpath(path, root))[0] if path else "workflow"


def _pools(source: Mapping[str, Any], place: Place, inherited: Inheritance) -> dict[str, Pool]:
    own = fields.pools(source.get("pools", {}), place / "pools")
    for name, limits in own.items():
        if inherited.pools.get(name, limits) != limits:
            message = f"the project already has a pool '{name}', with other limits"
            (place / "pools" / name).error("pool-redefined", message, "give yours another name", key=True)
    return {**inherited.callers_pools, **own, **inherited.pools}


def _report_unknown_pools(draft: Draft, pools: Collection[str]) -> Iterator[str]:
    """Those that `defaults` and named tools ask for. The nodes that inherit one need not report it again."""
    askers = [(entry.source, entry.place) for entry in draft.tools.values()]
    for source, place in [(draft.source.get("defaults", {}), draft.place / "defaults"), *askers]:
        if "pool" in source and source["pool"] not in pools:
            report_unknown_pool(source["pool"], pools, place / "pool")
            yield source["pool"]


def _compile_finally(draft: Draft, context: NodeContext) -> dict[str, Node]:
    for node_id, entry in draft.final.items():
        if node_id in draft.nodes:
            entry.place.error("duplicate-id", f"'{node_id}' is already an id under nodes", "rename one", key=True)
    if draft.final:
        names = {**context.names, "run": (*RUN_FACTS, "status", "error")}
        context = replace(context, names=names, readable=_readable({**draft.nodes, **draft.final}), section=draft.final)
    return compile_nodes(draft.final, context)


def _planner(source: Mapping[str, Any], place: Place, site: Site, catalogue: Catalogue) -> PlannerSettings:
    for name, at in fields.names_in(source, "tools", place):
        if not has_wildcard(name) and not catalogue.get(name):
            at.error("unknown-tool", f"unknown tool '{name}'", suggest(name, catalogue.everything(), "tools"))
    return PlannerSettings(
        tools=fields.as_list(source["tools"]) if "tools" in source else None,
        prompt=site.value(source["prompt"], place / "prompt") if "prompt" in source else None,
        answer=site.value(source["answer"], place / "answer") if "answer" in source else None,
        model=source.get("model"),
        **{key: int(source[key]) for key in ("replan", "max_nodes", "max_tokens") if key in source},
    )


def _outputs(source: Mapping[str, Any], place: Place, site: Site, nodes: Mapping[str, Node]) -> dict[str, Output]:
    outputs = {}
    for name, value in source.get("outputs", {}).items():
        site.mentions = []
        bind = site.value(value, place / "outputs" / name)
        outputs[name] = Output(bind, site.mentions, is_sensitive_output(site.mentions, nodes))
    return outputs
