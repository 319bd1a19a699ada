"""`poll`: call again until the answer is the awaited one. Each round is a call of its own."""

from collections.abc import Callable
from typing import Any

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.time import format_duration
from yamldag.record import events
from yamldag.runtime.call.attempt import Attempt
from yamldag.runtime.call.prepare import Call, node_scope
from yamldag.runtime.call.results import fit, keep
from yamldag.runtime.call.retries import failed
from yamldag.runtime.node_run import Inner, NodeRun
from yamldag.runtime.outcome import Outcome, loaded
from yamldag.runtime.tasks import Delay, Steps
from yamldag.workflow.model import Poll

NOT_YET = ("transient", "timeout", "exit")


def poll(call: Call, settings: Poll, next_call: Callable[[Any], Steps[Call]]) -> Steps[Outcome]:
    """`next_call` gives the call that follows an output."""
    me, clock = call.me, call.me.run.clock
    deadline = clock.now() + settings.limit
    outputs: list[Any] = []
    while True:
        call.timeout = min(call.timeout, max(deadline - clock.now(), 0))
        result = yield Attempt(call)
        error = result if isinstance(result, CallError) else None
        if error and (error.kind not in NOT_YET or error.retryable is False):
            return failed(call, error)
        if not error:
            _note(outputs, result, settings)
            if _is_awaited(me, settings, call, outputs):
                output = outputs if settings.collect else result
                if not call.stand_in:
                    fit(me.node.refinement, output)
                return (yield from keep(me, output))
        yield from _wait(me, settings, deadline, error)
        call = yield from next_call(outputs[-1] if outputs else None)


def _note(outputs: list[Any], output: Any, settings: Poll) -> None:
    outputs.append(loaded(output))
    if not settings.collect:
        del outputs[:-2]
    elif len(outputs) > limits.ITEMS:
        raise CallError("output", f"poll collected more than {limits.ITEMS:,} outputs; check its until")


def _is_awaited(me: NodeRun, settings: Poll, call: Call, outputs: list[Any]) -> bool:
    if settings.until is None:
        return True
    scope = node_scope(me, outputs[-2] if len(outputs) > 1 else None)
    this = {**scope["this"], "output": outputs[-1]} if me.node.reads_this else {}
    scope = Inner(call.layers[0].scope, this=this)
    me.track_key("poll", scope)
    try:
        return settings.until.holds(scope)
    except CallError as problem:  # It may quote the output.
        raise CallError("output", problem.message) if me.is_sensitive else problem from None


def _wait(me: NodeRun, settings: Poll, deadline: float, error: CallError | None) -> Steps[None]:
    delay = max(settings.every, (error.retry_after or 0) if error else 0)
    left = deadline - me.run.clock.now()
    me.run.scheduler.end_turn(me)
    me.emit(events.RETRYING({"error": me.failure(error) if error else None, "delay": delay, "poll": True}))
    yield Delay(max(0, min(delay, left)))
    if delay >= left:
        last = error.message if error else f"`{settings.until.source if settings.until else ''}` was still false"
        message = f"polled for {format_duration(settings.limit)} in vain: {last}"
        raise CallError("timeout", message, code=error.code if error else None)
