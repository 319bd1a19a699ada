"""From a tool's raw result to a node's output: `parse`, a named tool's `output`, `returns`, and the stored copy."""

from collections.abc import Sequence
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.states import State
from yamldag.core.values import Absent, Blob, Scope, is_large, normalize
from yamldag.language.document.parsing import parse_output
from yamldag.language.schemas.subschema import Mismatch
from yamldag.record.events import Stored
from yamldag.runtime.call.prepare import Call, mentions_under
from yamldag.runtime.node_run import Inner, NodeRun
from yamldag.runtime.outcome import Outcome, loaded
from yamldag.runtime.tasks import Aside, Steps
from yamldag.secrets import MASK, Lost, Packed, Vault, adopt
from yamldag.secrets.vault import CREDENTIAL
from yamldag.workflow.model import Mention, Refinement


def plain(value: Any) -> Any:
    try:
        return value if type(value) is Blob else normalize(value)
    except ValueError as problem:
        raise CallError("output", f"the output can't be kept: {problem}") from None


def refine(call: Call, value: Any, layer: int | None = None) -> Any:
    """Apply each named tool's refinement from the inside out, then the node's. `layer` is the tool that gave it."""
    me, first = call.me, len(call.layers) - 1 if layer is None else layer
    payload = call.layers[first].use.callee.tool.payload
    _conceal(me, value, payload)
    for index in range(first, -1, -1):
        callee = call.layers[index].use.callee
        if index < first and callee.body and callee.body.refinement:
            reads = mentions_under("output", callee.body)
            value = _apply(callee.body.refinement, value, payload, call.layers[index + 1].scope, me, reads)
        payload = callee.tool.payload
        if call.once and not me.node.poll and call.refines_from(index):
            call.raw_outputs[index] = value
    if refinement := me.node.refinement:
        # A poll's early answers need not fit `returns`, so `fit` is left to its end.
        value = _apply(refinement._replace(shape=None) if me.node.poll else refinement, value, payload, me.scope, me)
    return value


def _apply(
    refinement: Refinement, value: Any, payload: str | None, scope: Scope, me: NodeRun, reads: Sequence[Mention] = ()
) -> Any:
    if refinement.parse:
        value = _parse_output(refinement, loaded(value), payload)
        _conceal(me, value, payload)
    if refinement.output:
        scope = Inner(scope, this={**scope["this"], "output": value})
        me.track(reads, scope)
        try:
            value = plain(refinement.output(scope))
        except CallError as problem:
            raise CallError("output", f"the tool's output can't be computed: {problem}") from None
        me.conceal_joined(value, reads, scope)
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
        data = value[payload] if payload and isinstance(value, dict) else value
        me.run.vault.conceal(data, CREDENTIAL if me.node.refresh else None)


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


def pack(me: NodeRun, value: Any, vault: Vault | None = None, sensitive: bool | None = None) -> Packed:
    """As it is shown and stored; by default as the node's own output. Raises CallError."""
    try:
        return me.run.store.pack(value, vault or me.vault, me.is_sensitive if sensitive is None else sensitive)
    except OSError as problem:
        raise CallError("output", f"the output can't be stored: {problem}") from None


def shown(me: NodeRun, value: Any) -> Any:
    """A value in full but masked, for people to read. No exact copy is kept."""
    return pack(me, me.vault.mask_value(value), Vault({}), sensitive=False).shown


def keep(me: NodeRun, value: Any, status: State = "success") -> Steps[Outcome]:
    """The outcome of a node that has its output. Raises CallError if the output is too large to keep."""
    run = me.run
    if value is None or not is_large(value):
        outcome = Outcome(status, value, packed := pack(me, value))
    else:
        packed = yield Aside(lambda: run.threads.run(pack, me, value))
        # Reading from the store frees the temporary file, and its descriptor.
        is_stored = type(value) is Blob and not packed.is_masked
        outcome = Outcome(status, run.store.unpack(packed)[0] if is_stored else value, packed)
        run.has_large_value = True
    if packed.recipe and packed.is_masked:
        outcome.vault, outcome.is_sensitive, run.vault.is_active = me.vault, me.is_sensitive, True
    return outcome


def reused(me: NodeRun, stored: Stored, source: str) -> Outcome:
    """The outcome of a call that is not made, since its output is stored."""
    run = me.run
    try:
        outcome = run.replay.restored(adopt(Packed(*stored), run.store.folder))
    except (Lost, OSError) as problem:
        outcome = Outcome("success", Absent(str(problem), lost=True), Packed(MASK, {"lost": True}))
    outcome.reused = source
    if not isinstance(outcome.output, Absent):
        me.vault = outcome.vault or me.vault
        me.is_derived |= outcome.is_sensitive
        _conceal(me, outcome.output, me.node.use.callee.tool.payload)
        if me.is_sensitive or (run.vault and not outcome.vault and run.vault.masks_in(outcome.output)):
            outcome.packed, outcome.vault, outcome.is_sensitive = pack(me, outcome.output), me.vault, me.is_sensitive
        run.has_large_value |= is_large(outcome.output)
    return outcome
