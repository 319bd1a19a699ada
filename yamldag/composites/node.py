"""The life of one node, item or check: its condition, its work, and what its failure does."""

import math
from contextlib import suppress

from yamldag.calls.distrust import refuse_echoed_secrets
from yamldag.calls.ending import conclude
from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import Outcome, passed_on
from yamldag.calls.perform import perform
from yamldag.calls.prepare import Call, node_scope
from yamldag.calls.results import keep, plain
from yamldag.calls.reuse import from_cache
from yamldag.calls.steps import Aside, Halted, Steps
from yamldag.core.errors import CallError, Withheld
from yamldag.core.states import BAD

STRIKING = ("stop", "fail_fast")


def spawn_node(me: NodeRun) -> None:
    # A person should be asked at once, however busy the slots are.
    me.run.scheduler.spawn(me, live(me), queued=me.node.base.callee.tool.role != "approval")


def live(me: NodeRun) -> Steps[Outcome]:
    node, me.has_had_its_turn = me.node, True
    try:
        if (cause := me.halted or (me.frame.stopped if not me.is_step else None) or me.run.broken) and not me.has_begun:
            outcome = passed_on("canceled", cause)
            return outcome if me.is_replaced else conclude(me, outcome)
        if node.entry.model_wrote and me.index is None:
            refuse_echoed_secrets(me)
        condition = node.when if me.index is None or not node.loop else node.loop.filter
        if condition and not me.has_begun and not condition.holds(node_scope(me)):
            return conclude(me, Outcome("skipped", reason=f"its when is false: {condition.source}"))
        if node.loop and me.index is None:
            from yamldag.composites.loop import run_loop

            outcome = yield from run_loop(me, node.loop)
        else:
            outcome = yield from perform(me, _run_composite)
    except Halted:
        outcome = passed_on("canceled", me.halted or "")
    except Withheld as refusal:
        outcome = passed_on("canceled", refusal.cause, me.failure(refusal))
    except CallError as error:
        outcome = Outcome("failed", error=me.failure(error))
    if outcome.status in BAD:
        return (yield from _end_badly(me, outcome))
    if node.entry.replaced_failure and me.index is None and outcome.status == "success":
        outcome.status, outcome.error = "degraded", node.entry.replaced_failure
        me.marks = {**(me.marks or {}), "delivered": True}
    return conclude(me, outcome)


def _end_badly(me: NodeRun, outcome: Outcome) -> Steps[Outcome]:
    outcome.attempts = me.attempts
    mend = me.frame.mend
    if not (mend and _may_be_mended(me, outcome)):
        return conclude(me, (yield from _take_failure_course(me, outcome)))
    # The failure goes on record first, so that the planner reads it. Its dependants hold until this strand ends.
    me.held = conclude(me, outcome)
    me.busy = 0.0
    with suppress(Halted):
        yield Aside(lambda: mend(me), interruptible=True)
    course = outcome if me.is_replaced else (yield from _take_failure_course(me, outcome))
    return outcome if course is outcome else conclude(me, course)


def _may_be_mended(me: NodeRun, outcome: Outcome) -> bool:
    ordinary = outcome.status == "failed" and not (outcome.refused or outcome.in_doubt)
    return (
        ordinary
        and me.parent is me.frame
        and me.node.on_failure not in STRIKING
        and not (me.frame.stopped or me.run.broken)
    )


def _run_composite(call: Call) -> Steps[Outcome]:
    if call.tool.role == "agent":
        from yamldag.composites.agent import run_agent

        return run_agent(call)
    from yamldag.composites.child import run_child

    return run_child(call)


def end_as_before(me: NodeRun, outcome: Outcome) -> Outcome:
    """For a node whose end is in the record already."""
    if outcome.status == "failed" and me.node.on_failure in STRIKING:
        me.frame.strike(me.node.on_failure, f"{me.id} failed")
    return outcome


def _take_failure_course(me: NodeRun, outcome: Outcome) -> Steps[Outcome]:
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
