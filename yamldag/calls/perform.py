"""The path of a call, in order."""

from collections.abc import Callable
from typing import Any

from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import Outcome
from yamldag.calls.prepare import Call, node_scope, prepare
from yamldag.calls.retries import attempt_until_settled
from yamldag.calls.reuse import Marks, already_made, marks_of, with_once_and_cache
from yamldag.calls.steps import Steps


def perform(me: NodeRun, run_child: Callable[[Call], Steps[Outcome]]) -> Steps[Outcome]:
    """Raises CallError if the node fails before or between attempts."""
    call, memory = prepare(me, node_scope(me)), me.run.memory
    if call.tool.role and not call.stand_in:
        from yamldag.calls.approval import await_approval

        return (yield from (run_child if call.tool.role == "workflow" else await_approval)(call))
    marks = marks_of(call)
    if memory and (outcome := already_made(call, marks)):
        return outcome
    if memory and (call.once or me.node.cache is not None):
        return (yield from with_once_and_cache(call, memory, lambda: _make(call, marks)))
    return (yield from _make(call, marks))


def _make(call: Call, marks: Marks | None) -> Steps[Outcome]:
    me = call.me
    if not me.node.poll:
        return attempt_until_settled(call, marks)
    from yamldag.calls.polling import poll

    def next_call(previous: Any) -> Steps[Call]:
        return prepare(me, node_scope(me, previous))
        yield

    return poll(call, me.node.poll, next_call)
