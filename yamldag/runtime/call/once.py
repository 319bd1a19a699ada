"""`once`: one successful call for each key, across all runs of the project."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from shlex import quote

from yamldag.core.diagnostics import listing
from yamldag.core.errors import CallError
from yamldag.core.states import GOOD
from yamldag.core.values import Absent
from yamldag.record.interface import Claim, Holder, Memory
from yamldag.runtime.call.identity import arguments_of, identify, stored, stored_forms
from yamldag.runtime.call.prepare import Call, OnceKey
from yamldag.runtime.call.results import keep, pack, refine, reused
from yamldag.runtime.call.retries import in_doubt
from yamldag.runtime.node_run import NodeRun, digest
from yamldag.runtime.outcome import Outcome
from yamldag.runtime.tasks import Aside, Delay, Halted, Steps
from yamldag.secrets.keys import Digest, digest_of

# How often a key that another process has in flight is looked at.
POLL_SECONDS = 0.05
DEFINING_KEYS = ("tool", "args", "run", "env")
TRAILING_ZEROS = re.compile(r"(?<=[0-9])(\.[0-9]+?)0+(?![0-9])")


def claims_of(call: Call) -> list[Claim]:
    """Raises CallError."""
    return [_claim(call, once) for once in call.once]


def _claim(call: Call, once: OnceKey) -> Claim:
    def forms(*parts: str) -> list[str]:
        plain = Digest(digest(*parts), once.is_sensitive)
        return list(dict.fromkeys([stored(call, plain), *stored_forms(call, plain)]))

    callee = call.layers[once.layer].use.callee
    # Two workflows may each have a tool of their own with one name.
    source = callee.body.source if callee.body and not callee.body.in_project else None
    definition = f" {digest_of([source.get(key) for key in DEFINING_KEYS])}" if source else ""
    # When `once` moves from a node to its tool, the node's keys still hold.
    me = call.me
    of_node = forms(me.frame.workflow.identity, me.node.id, once.text) if not me.node.once else []
    arguments = {name: identify(call, value) for name, value in arguments_of(call, once.layer).items()}
    respellings = {*once.spellings, TRAILING_ZEROS.sub(r"\1", once.text)} - {once.text}
    return Claim(
        keys=[*forms(*once.owner, once.text), *of_node],
        names=forms(once.text),
        owner=digest(*once.owner),
        respellings=[digest(*once.owner, text) for text in respellings],
        tool=callee.tool.name + definition,
        arguments={name: (stored(call, each), each.plain) for name, each in arguments.items()},
        compare=once.compare,
    )


def own_finished_keys(call: Call, claims: Sequence[Claim], memory: Memory) -> dict[str, str] | None:
    """The keys and tokens of a child or an agent that had finished, and goes on since a node inside it was named."""
    me, tokens = call.me, {}
    for claim in claims if me.record.is_begun else ():
        holder = memory.holder(claim, me.record.site, me.record.is_named)
        if not (holder and holder.token and holder.state == "done") or holder.differing:
            return None
        if (holder.run_id, holder.site) != (me.run.id, me.record.site):
            return None
        tokens[holder.key] = holder.token
    return tokens or None


def earlier_result(call: Call, claims: Sequence[Claim], memory: Memory) -> Steps[Outcome | None]:
    """None once every key is free. A key in flight is waited for. Raises CallError for a conflict."""
    me = call.me
    while True:
        holders = (memory.holder(claim, me.record.site, me.record.is_named) for claim in claims)
        if not (found := next((each for each in zip(call.once, holders, strict=True) if each[1]), None)):
            return None
        once, holder = found
        assert holder
        if not holder.is_live:
            return (yield from _result_of(call, once, holder))
        if holder.run_id == me.run.id:
            # A key that was given up just now shows as free only after the next commit.
            if holder.token in me.run.tokens:
                yield from me.run.signals.wait(holder.key, me)
            yield Aside(lambda: memory.commit(durable=False))
        else:
            yield Delay(POLL_SECONDS)
        me.raise_if_stopped()


def _result_of(call: Call, once: OnceKey, holder: Holder) -> Steps[Outcome]:
    me, where = call.me, f"{holder.node} of run {holder.run_id}"
    overrule = f"`yamldag resume {me.run.id} --rerun {quote(me.id)}`"
    if holder.why_unchecked:
        fix = f". If this key was never used, go on with {overrule}" if holder.state == "unchecked" else ""
        raise CallError("conflict", f"its once key can't be checked against {where}: {holder.why_unchecked}{fix}")
    if holder.differing:
        raise CallError(
            "conflict",
            f"its once key was used by {where} with other arguments; these differ: {listing(holder.differing)}. "
            "Use a new key for a new call, or `once: {key: ..., compare: false}` to reuse that result",
        )
    if holder.output is None:
        me.end_facts = {**me.end_facts, "once": {holder.key: holder.token}}
        if call.tool.role in ("workflow", "agent"):
            message = f"its once key is taken by {where}, which has not finished; use `yamldag resume {holder.run_id}`"
            raise CallError("conflict", message)
        return in_doubt(me, f"the call for this once key is in doubt as {where}")
    outcome = reused(me, holder.output, "once")
    if holder.is_raw and call.refines_from(once.layer) and not isinstance(outcome.output, Absent):
        outcome = yield from keep(me, refine(call, outcome.output, once.layer))
        outcome.reused = "once"
    return outcome


def with_keys(
    call: Call,
    claims: Sequence[Claim],
    memory: Memory,
    make: Callable[[], Steps[Outcome]],
    tokens: dict[str, str] | None,
) -> Steps[Outcome | None]:
    """Make the call while holding its keys. None if another call has taken one first.

    `tokens` are given if it has the keys already.
    """
    me = call.me
    tokens = tokens or (yield Aside(lambda: memory.claim(claims, me.id, me.record.site, me.record.is_named)))
    if tokens is None:
        return None
    call.tokens = tokens
    me.run.tokens.update(tokens.values())
    try:
        outcome = yield from make()
    except (CallError, Halted):
        _give_up(me, tokens, memory, is_in_doubt=False)
        raise
    if outcome.status in GOOD and outcome.packed:
        for once, (key, token) in zip(call.once, tokens.items(), strict=True):
            output, is_raw = outcome.packed, not call.refines_from(once.layer)
            with suppress(CallError, KeyError):
                output, is_raw = pack(me, call.raw_outputs[once.layer]), True
            memory.finish(key, token, output, is_raw)
            _wake_waiters(me, key, token)
    else:
        _give_up(me, tokens, memory, outcome.in_doubt)
    return outcome


def _give_up(me: NodeRun, tokens: dict[str, str], memory: Memory, is_in_doubt: bool) -> None:
    for key, token in tokens.items():
        memory.give_up(key, token, "open" if is_in_doubt else "taken" if me.record.has_acted_inside else None)
        _wake_waiters(me, key, token)


def _wake_waiters(me: NodeRun, key: str, token: str) -> None:
    me.run.tokens.discard(token)
    me.run.signals.send(key)
