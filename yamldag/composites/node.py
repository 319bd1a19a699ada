"""The life of one node, item or check: its condition, its work, and what its failure does."""

import math
from typing import Any

from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import Outcome, passed_on
from yamldag.calls.perform import perform
from yamldag.calls.prepare import Call, node_scope
from yamldag.calls.results import keep, plain
from yamldag.calls.reuse import from_cache
from yamldag.calls.steps import Halted, Steps
from yamldag.core.errors import CallError
from yamldag.core.states import BAD

STRIKING = ("stop", "fail_fast")


def spawn_node(me: NodeRun) -> None:
    # A person should be asked at once, however busy the slots are.
    me.run.scheduler.spawn(me, live(me), queued=me.node.base.callee.tool.role != "approval")


def live(me: NodeRun) -> Steps[Outcome]:
    node = me.node
    try:
        if (cause := me.halted or me.frame.stopped or me.run.broken) and not me.has_begun:
            return conclude(me, passed_on("canceled", cause))
        condition = node.when if me.index is None or not node.loop else node.loop.filter
        if condition and not me.has_begun and not condition.holds(node_scope(me)):
            return conclude(me, Outcome("skipped", reason=f"its when is false: {condition.source}"))
        if node.loop and me.index is None:
            from yamldag.composites.loop import run_loop

            outcome = yield from run_loop(me, node.loop)
        else:
            outcome = yield from perform(me, _run_child)
    except Halted:
        outcome = passed_on("canceled", me.halted or "")
    except CallError as error:
        outcome = Outcome("failed", error=me.failure(error))
    if outcome.status in BAD:
        outcome = yield from take_failure_course(me, outcome)
    return conclude(me, outcome)


def _run_child(call: Call) -> Steps[Outcome]:
    from yamldag.composites.child import run_child

    return run_child(call)


def end_as_before(me: NodeRun, outcome: Outcome) -> Outcome:
    """For a node whose end is in the record already."""
    if outcome.status == "failed" and me.node.on_failure in STRIKING:
        me.frame.strike(me.node.on_failure, f"{me.id} failed")
    return outcome


def take_failure_course(me: NodeRun, outcome: Outcome) -> Steps[Outcome]:
    """Apply `on_failure` to a node that failed, or that a rule's check refused."""
    mode = me.node.on_failure
    if outcome.status == "canceled" and not outcome.refused:
        return outcome
    if mode in STRIKING:
        me.frame.strike(mode, outcome.cause or f"{me.id} failed")
    # The items of a loop have each had their turn to degrade.
    elif mode == "degrade" and not outcome.refused and outcome.results is None:
        return (yield from _degrade(me, outcome))
    return outcome


def _degrade(me: NodeRun, failed: Outcome) -> Steps[Outcome]:
    assert failed.error
    if me.node.cache is not None and not me.node.fallback:
        if stale := from_cache(me, math.inf):
            stale.status, stale.error = "degraded", failed.error
        return stale or failed
    try:
        fallback = me.node.fallback(node_scope(me)) if me.node.fallback else None
        outcome = yield from keep(me, plain(fallback), "degraded")
    except CallError as problem:
        failed.reason = me.run.vault.mask(f"its fallback can't be used: {problem}")
        return failed
    outcome.error = failed.error
    return outcome


def conclude(me: NodeRun, outcome: Outcome) -> Outcome:
    data: dict[str, Any] = {"status": outcome.status}
    if outcome.packed:
        data["output"], recipe = outcome.packed
        if recipe is not None:
            data["recipe"] = recipe
    if outcome.error:
        data["error"] = outcome.error
    if outcome.reason:
        data["reason"] = outcome.reason
    if outcome.reused:
        data["reused"] = outcome.reused
    if me.busy:
        data["busy"] = me.busy
    if me.marks:
        data.update(me.marks)
    me.run.emit("ended", me.id, data)
    return outcome
