"""Wires a planner into a session. A run that has none imports none of this."""

import os
from collections.abc import Callable
from copy import copy
from typing import Any

from yamldag.admission import Admitted
from yamldag.admission.model_patch import nodes_by_models
from yamldag.calls.run import Run
from yamldag.core.errors import CallError, Refused
from yamldag.core.events import Emit, Event, EventKind
from yamldag.core.values import to_text
from yamldag.planner.before_run import Opening
from yamldag.planner.closing import closing_answer
from yamldag.planner.model import ModelPlanner
from yamldag.planner.replanning import Replanner
from yamldag.planner.request import Planner
from yamldag.providers.models import Models
from yamldag.report.record import RunRecord
from yamldag.runner.models import open_models
from yamldag.runner.setup import Options, Setup, open_vault


async def patch_before_run(admitted: Admitted, options: Options, setup: Setup, models: Models, emit: Emit) -> Admitted:
    """Raises Refused."""
    opening = Opening(_planner(admitted, options, models), setup.scope, setup.vault, emit, setup.require_secrets)
    advised = await opening.take_advice(admitted)
    if options.ask is None:
        return advised
    ordered = await opening.obey(advised, options.ask)
    if options.confirm and not await options.confirm(advised, ordered):
        raise Refused("the change was not confirmed, so nothing ran")
    return ordered


async def propose(admitted: Admitted, options: Options) -> Admitted:
    """The patch for `options.ask`, with no run, and so with no need for inputs or secrets. Raises Refused."""
    assert options.ask is not None
    environ = os.environ if options.environ is None else options.environ
    secrets, vault = open_vault(admitted.demands.declared_secrets, admitted.project.root, environ, options.secrets)
    inputs = {name: declared.schema.get("default") for name, declared in admitted.workflow.inputs.items()}

    def emit(kind: EventKind, node: str | None, data: dict[str, Any]) -> None:
        for listener in options.listeners:
            listener(Event(kind, node, 0.0, data))

    models = open_models(admitted, options, {**environ, **secrets}, vault, emit)
    scope = {"inputs": {**inputs, **options.inputs}}
    try:
        opening = Opening(_planner(admitted, options, models), scope, vault, emit, lambda _: None)
        return await opening.obey(admitted, options.ask)
    finally:
        await models.close()


async def give_answer(
    run: Run, admitted: Admitted, options: Options, setup: Setup, record: RunRecord, ended: dict[str, Any]
) -> None:
    """`ended` is the `run_ended` event that is about to come. Having no answer changes nothing in it."""
    workflow, models = admitted.workflow, run.models()
    assert workflow.planner.answer
    if (options.planner or options.stand_in) and not models.choose(workflow.planner.model):
        return
    as_ended = copy(record)
    as_ended.apply(Event("run_ended", None, record.wall, ended))
    try:
        task = to_text(workflow.planner.answer(setup.scope))
        run.emit("answered", None, {"answer": await closing_answer(models.ask, task, workflow, as_ended, run.vault)})
    except (CallError, ValueError) as problem:
        run.emit("notice", None, {"message": run.vault.mask(f"planner.answer gave no answer: {problem}")})


def _planner(admitted: Admitted, options: Options, models: Models) -> Planner | None:
    own = admitted.workflow.planner.model
    return options.planner or (ModelPlanner(models.ask, own) if models.choose(own) else None)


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

        run.mend = Replanner(admitted, _planner(admitted, options, run.models()), run, record, require, store).mend
