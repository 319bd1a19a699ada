"""The path of a call, in order."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from yamldag.calls.attempt import import_tool
from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import Outcome
from yamldag.calls.prepare import Call, node_scope, prepare
from yamldag.calls.retries import attempt_until_settled
from yamldag.calls.reuse import Marks, already_made, marks_of, with_once_and_cache
from yamldag.calls.steps import Steps

if TYPE_CHECKING:
    from yamldag.calls.gate import Case

Composite = Callable[[Call], Steps[Outcome]]


def perform(me: NodeRun, run_composite: Composite | None = None) -> Steps[Outcome]:
    """Raises CallError if the node fails, or is refused, before or between attempts."""
    call, memory = prepare(me, node_scope(me)), me.run.memory
    marks = marks_of(call)
    if memory and (outcome := already_made(call, marks)):
        return outcome
    cases = []
    if me.node.guards:
        was_idempotent = call.idempotent
        cases = yield from _pass_gate(call)
        # A rule may have said otherwise.
        marks = marks if call.idempotent == was_idempotent else marks_of(call)
    if memory and (call.once or me.node.cache is not None):
        return (yield from with_once_and_cache(call, memory, lambda: _make(call, marks, cases, run_composite)))
    return (yield from _make(call, marks, cases, run_composite))


def _pass_gate(call: Call) -> Steps[list["Case"]]:
    from yamldag.calls.gate import pass_gate

    return pass_gate(call, perform)


def _make(call: Call, marks: Marks | None, cases: list["Case"], run_composite: Composite | None) -> Steps[Outcome]:
    me = call.me
    if me.run.made is not None and not (call.idempotent or me.is_check):
        from yamldag.calls.distrust import note_call

        marks = {**(marks or {}), "call": [note_call(call, me.run.made), me.node.entry.makes_own_call]}
    if cases:
        _count(me, cases)
    if call.tool.role == "approval" and not call.stand_in:
        from yamldag.calls.approval import await_approval

        return await_approval(call)
    if call.tool.role and not call.stand_in:
        assert run_composite
        return run_composite(call)
    import_tool(call)
    if me.node.poll:
        from yamldag.calls.polling import poll

        return poll(call, me.node.poll, lambda previous: _next_round(me, previous))
    return attempt_until_settled(call, marks)


def _count(me: NodeRun, cases: list["Case"]) -> None:
    from yamldag.calls.gate import count_call

    # A child workflow that goes on after a resume was counted when it began.
    if not me.has_begun and (counted := count_call(me, cases)):
        me.run.emit("counted", me.id, {"rules": counted})


def _next_round(me: NodeRun, previous: Any) -> Steps[Call]:
    """Each round of a poll is a call of its own, with arguments of its own."""
    call = prepare(me, node_scope(me, previous))
    if me.node.guards:
        _count(me, (yield from _pass_gate(call)))
    return call
