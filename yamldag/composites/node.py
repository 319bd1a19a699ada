"""The life of one node, item or check: its condition, its work, and what its failure does."""

from typing import Any

from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import Outcome, passed_on
from yamldag.calls.polling import poll
from yamldag.calls.prepare import Call, node_scope, prepare
from yamldag.calls.results import keep, plain
from yamldag.calls.retries import attempt_until_settled
from yamldag.calls.steps import Halted, Steps
from yamldag.core.errors import CallError
from yamldag.core.states import BAD


def spawn_node(me: NodeRun) -> None:
    # A person should be asked at once, however busy the slots are.
    me.run.scheduler.spawn(me, live(me), queued=me.node.base.callee.tool.role != "approval")


def live(me: NodeRun) -> Steps[Outcome]:
    node = me.node
    try:
        if cause := me.halted or me.frame.stopped:
            return conclude(me, passed_on("canceled", cause))
        condition = node.when if me.index is None or not node.loop else node.loop.filter
        if condition and not condition.holds(node_scope(me)):
            return conclude(me, Outcome("skipped", reason=f"its when is false: {condition.source}"))
        if node.loop and me.index is None:
            from yamldag.composites.loop import run_loop

            outcome = yield from run_loop(me, node.loop, live)
        else:
            outcome = yield from _perform((yield from _next_call(me)))
    except Halted:
        outcome = passed_on("canceled", me.halted or "")
    except CallError as error:
        outcome = Outcome("failed", error=me.failure(error))
    if outcome.status in BAD:
        outcome = yield from take_failure_course(me, outcome)
    return conclude(me, outcome)


def _next_call(me: NodeRun, previous: Any = None) -> Steps[Call]:
    return prepare(me, node_scope(me, previous))
    yield


def _perform(call: Call) -> Steps[Outcome]:
    me = call.me
    if call.tool.role == "workflow" and not call.stand_in:
        from yamldag.composites.child import run_child

        return run_child(call)
    if me.node.poll:
        return poll(call, me.node.poll, lambda previous: _next_call(me, previous))
    return attempt_until_settled(call)


def take_failure_course(me: NodeRun, outcome: Outcome) -> Steps[Outcome]:
    """Apply `on_failure` to a node that failed, or that a rule's check refused."""
    mode = me.node.on_failure
    if outcome.status == "canceled" and not outcome.refused:
        return outcome
    if mode in ("stop", "fail_fast"):
        me.frame.strike(mode, outcome.cause or f"{me.id} failed")
    # The items of a loop have each had their turn to degrade.
    elif mode == "degrade" and not outcome.refused and outcome.results is None:
        return (yield from _degrade(me, outcome))
    return outcome


def _degrade(me: NodeRun, failed: Outcome) -> Steps[Outcome]:
    assert failed.error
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
    me.run.emit("ended", me.id, data)
    return outcome
