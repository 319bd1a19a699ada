"""From a tool's raw result to a node's output: `parse`, a named tool's `output`, `returns`, and the sealed copy."""

from typing import Any

from yamldag.calls.frames import Inner, NodeRun
from yamldag.calls.outcome import Outcome, loaded
from yamldag.calls.prepare import Call
from yamldag.calls.run import Run
from yamldag.calls.steps import Aside, Steps
from yamldag.compiler.model import Refinement
from yamldag.core.errors import CallError
from yamldag.core.states import State
from yamldag.core.values import Blob, Scope, normalize
from yamldag.document import Mismatch, parse_output
from yamldag.secrets import SENSITIVE, Packed


def plain(value: Any) -> Any:
    try:
        return value if type(value) is Blob else normalize(value)
    except ValueError as problem:
        raise CallError("output", f"the output can't be kept: {problem}") from None


def refine(call: Call, value: Any) -> Any:
    """Apply each named tool's refinement from the inside out, then the node's."""
    me, payload = call.me, call.tool.payload
    _conceal(me, value, payload)
    for index in range(len(call.layers) - 2, -1, -1):
        callee = call.layers[index].use.callee
        if callee.body and callee.body.refinement:
            value = _apply(callee.body.refinement, value, payload, call.layers[index + 1].scope, me)
        payload = callee.tool.payload
    if refinement := me.node.refinement:
        # A poll's early answers need not fit `returns`, so `fit` is left to its end.
        value = _apply(refinement._replace(shape=None) if me.node.poll else refinement, value, payload, me.scope, me)
    return value


def _apply(refinement: Refinement, value: Any, payload: str | None, scope: Scope, me: NodeRun) -> Any:
    if refinement.parse:
        value = _parse_output(refinement, loaded(value), payload)
        _conceal(me, value, payload)
    if refinement.output:
        try:
            value = plain(refinement.output(Inner(scope, this={**scope["this"], "output": value})))
        except CallError as problem:
            raise CallError("output", f"the tool's output can't be computed: {problem}") from None
        _conceal(me, value, None)
    fit(refinement, value)
    return value


def fit(refinement: Refinement | None, value: Any) -> None:
    if refinement and refinement.shape:
        try:
            refinement.shape.check(loaded(value))
        except Mismatch as problem:
            raise CallError("output", f"the output does not fit returns: {problem}") from None


def _conceal(me: NodeRun, value: Any, payload: str | None) -> None:
    if me.is_secret:
        me.run.vault.conceal(loaded(value[payload] if payload and isinstance(value, dict) else value))


def _parse_output(refinement: Refinement, value: Any, payload: str | None) -> Any:
    if not (payload and isinstance(value, dict)):
        return _parse(refinement, value, refinement.returns if not refinement.output else None)
    data = loaded(value[payload])
    schema = (refinement.returns or {}).get("properties", {}).get(payload)
    return {**value, payload: _parse(refinement, data, schema)} if isinstance(data, str | bytes) else value


def _parse(refinement: Refinement, text: Any, schema: Any) -> Any:
    assert refinement.parse
    try:
        return parse_output(refinement.parse, text, schema, strict=refinement.shape is not None)
    except ValueError as problem:
        raise CallError("output", str(problem)) from None


def pack(me: NodeRun, value: Any) -> Packed:
    return SENSITIVE if me.is_sensitive else seal(me.run, value)


def seal(run: Run, value: Any) -> Packed:
    try:
        return run.store.pack(value)
    except OSError as problem:
        raise CallError("output", f"the output can't be stored: {problem}") from None


def keep(me: NodeRun, value: Any, status: State = "success") -> Steps[Outcome]:
    """The outcome of a node that has its output. Raises CallError if the output is too large to keep."""
    if type(value) is not Blob or me.is_sensitive:
        return Outcome(status, value, pack(me, value))
    packed = yield Aside(lambda: me.run.threads.run(pack, me, value))
    # Reading from the store frees the temporary file, and its descriptor.
    return Outcome(status, me.run.store.unpack(packed) if packed.restorable else value, packed)
