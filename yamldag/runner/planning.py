"""Wires a planner into a session. A run that has none imports none of this."""

from collections.abc import Callable
from typing import Any

from yamldag.admission import Admitted
from yamldag.admission.model_patch import nodes_by_models
from yamldag.calls.run import Run
from yamldag.core.events import EventKind
from yamldag.planner.before_run import Opening
from yamldag.planner.replanning import Replanner
from yamldag.report.record import RunRecord
from yamldag.runner.setup import Options, Setup

Early = list[tuple[EventKind, str | None, dict[str, Any]]]


async def patch_before_run(admitted: Admitted, options: Options, setup: Setup, early: Early) -> Admitted:
    """`early` gathers the events, since there is no run to hold them yet. Raises Refused."""

    def note(kind: EventKind, node: str | None, data: dict[str, Any]) -> None:
        early.append((kind, node, data))

    opening = Opening(options.planner, setup.scope, setup.vault, note, setup.require_secrets)
    admitted = await opening.take_advice(admitted)
    return admitted if options.ask is None else await opening.obey(admitted, options.ask)


def watch_models(
    run: Run, admitted: Admitted, options: Options, setup: Setup, record: RunRecord, store: Callable[[Admitted], None]
) -> None:
    """Keep what the limits on models need to know, and let a failure ask for a patch."""
    workflow = admitted.workflow
    run.made = dict(effect.call for effect in record.effects.values() if effect.call)
    run.model_nodes = nodes_by_models(workflow) + sum(
        max(0, (record.nodes[name].item_count or 0) - node.entry.added)
        for name, node in workflow.main.nodes.items()
        if name in record.nodes and node.entry.has_open_loop
    )
    if workflow.planner.replan:

        def require(patched: Admitted) -> None:
            setup.require_secrets(patched, [name for name, node in record.nodes.items() if node.status == "success"])

        run.mend = Replanner(admitted, options.planner, run, record, require, store).mend
