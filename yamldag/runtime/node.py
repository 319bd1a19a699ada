"""The life of one node, item or check: its condition, its work, and what its failure does."""

import math
from contextlib import suppress
from functools import partial

from yamldag.core.errors import CallError, Stopped, Withheld
from yamldag.core.states import BAD
from yamldag.core.values import is_large
from yamldag.language.expressions import Expression
from yamldag.runtime.call.perform import from_cache, perform
from yamldag.runtime.call.prepare import Call, evaluate, node_scope
from yamldag.runtime.call.results import keep, plain
from yamldag.runtime.model_limits import refuse_sensitive_reads
from yamldag.runtime.node_run import NodeRun, conclude
from yamldag.runtime.outcome import Outcome, passed_on
from yamldag.runtime.tasks import Aside, Halted, Steps
from yamldag.workflow.sensitivity import Exposure

STRIKING = ("stop", "fail_fast")


def spawn_node(me: NodeRun) -> None:
    # A person should be asked at once, however busy the slots are.
    me.run.scheduler.spawn(me, live(me), queued=me.node.base.callee.tool.role != "approval")


def live(me: NodeRun) -> Steps[Outcome]:
    node, is_begun, me.has_had_its_turn = me.node, me.record.is_begun, True
    try:
        if (cause := me.halted or (me.frame.stopped if not me.is_step else None) or me.run.broken) and not is_begun:
            outcome = passed_on("canceled", cause)
            return outcome if me.is_replaced else conclude(me, outcome)
        if node.entry.model_wrote and me.index is None:
            refuse_sensitive_reads(me)
        condition = node.when if me.index is None or not node.loop else node.loop.filter
        if condition and not is_begun and not (yield from evaluate(me, partial(_holds, me, condition))):
            return conclude(me, Outcome("skipped", reason=f"its when is false: {condition.source}"))
        if node.loop and me.index is None:
            from yamldag.runtime.loop import run_loop

            outcome = yield from run_loop(me, node.loop)
        else:
            outcome = yield from perform(me, _run_composite)
    except Halted:
        outcome = passed_on("canceled", me.halted or "")
    except Stopped as stop:
        outcome = passed_on("canceled", str(stop))
    except Withheld as refusal:
        outcome = passed_on("canceled", refusal.cause, me.failure(refusal))
    except CallError as error:
        outcome = Outcome("failed", error=me.failure(error))
    if outcome.status in BAD:
        return (yield from _end_badly(me, outcome))
    if node.entry.replaced_failure and me.index is None and outcome.status == "success":
        outcome.status, outcome.error = "degraded", node.entry.replaced_failure
        me.end_facts = {**me.end_facts, "delivered": True}
    return conclude(me, outcome)


def _holds(me: NodeRun, condition: Expression) -> bool:
    me.track_key("when", scope := node_scope(me))
    return condition.holds(scope)


def _end_badly(me: NodeRun, outcome: Outcome) -> Steps[Outcome]:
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
    # A conflict and an approval that timed out are as final as a refusal.
    is_final = outcome.refused or "refusal" in me.end_facts or (outcome.error and outcome.error["kind"] == "conflict")
    ordinary = outcome.status == "failed" and not (is_final or outcome.in_doubt)
    return (
        ordinary
        and me.parent is me.frame
        and me.node.on_failure not in STRIKING
        and not (me.frame.stopped or me.run.broken)
    )


def _run_composite(call: Call) -> Steps[Outcome]:
    if call.tool.role == "agent":
        from yamldag.runtime.agent import run_agent

        return run_agent(call)
    from yamldag.runtime.workflow import run_child

    return run_child(call)


def end_as_before(me: NodeRun) -> Outcome:
    """For a node whose end is in the record already."""
    outcome = me.run.replay.outcome(me.record)
    me.run.has_large_value = me.run.has_large_value or is_large(outcome.output)
    if (outcome.status == "failed" or outcome.refused) and me.node.on_failure in STRIKING:
        me.frame.strike(me.node.on_failure, outcome.cause or f"{me.id} failed")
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
        me.is_derived |= me.track_key("fallback", scope := node_scope(me)) == Exposure.WHOLE
        fallback = me.node.fallback(scope) if me.node.fallback else None
        me.conceal_joined(fallback, me.node.mentions, scope)
        outcome = yield from keep(me, plain(fallback), "degraded")
    except CallError as problem:
        failed.reason = f"its fallback can't be used: {problem}"
        return failed
    outcome.error = failed.error
    return outcome
