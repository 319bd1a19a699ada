"""Why a call need not, or must not, be made: it was made before a resume, its `once` key is taken, or it is cached."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from yamldag.calls.fingerprints import cache_key, fingerprint, site_of
from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import Outcome, restored
from yamldag.calls.past import EarlierCall, Past
from yamldag.calls.prepare import Call
from yamldag.calls.steps import Aside, Steps
from yamldag.core.errors import CallError, doubt_message
from yamldag.core.keeping import Holder, Memory
from yamldag.core.values import Absent
from yamldag.secrets import SENSITIVE, Lost, Packed

Marks = Mapping[str, Any]


def marks_of(call: Call) -> Marks | None:
    """What the record must hold of a call for a resume to know it again."""
    if call.idempotent or call.me.run.memory is None or call.me.is_check:
        return None
    # A child workflow, an agent or an approval is recorded as no effect, so only a resume has a use for its marks.
    if call.tool.role and not (call.stand_in or call.me.run.past):
        return None
    return {"effect": fingerprint(call), "site": site_of(call.me), **({"once": call.once} if call.once else {})}


def already_made(call: Call, marks: Marks | None) -> Outcome | None:
    """Asked before a call's checks, since nobody should have to approve what will not be done again."""
    me, run = call.me, call.me.run
    if marks and run.past and (earlier := _earlier_call(me, run.past, marks)):
        return _reuse_earlier(me, earlier)
    if call.once and run.memory and (holder := run.memory.holder(call.once)) and holder.state == "done":
        return _stored(me, holder.output, "once")
    return None


def _earlier_call(me: NodeRun, past: Past, marks: Marks) -> EarlierCall | None:
    exact = marks["site"] + marks["effect"]
    if me.is_named and not _has_moved_here(me, past.unclaimed.get(exact, [])):
        return None
    for key in (exact, marks["effect"], marks["site"]):
        candidates = past.unclaimed.get(key, [])
        while candidates:
            if (earlier := candidates.pop()).serial not in past.claimed:
                past.claimed.add(earlier.serial)
                return earlier
    return past.made.get(marks["effect"]) if any(each.id in past.edited for each in me.lineage()) else None


def _has_moved_here(me: NodeRun, same_calls: list[EarlierCall]) -> bool:
    """`--rerun pay[1]` means the item that was there, not one that an edit has since moved to that position."""
    return bool(same_calls) and all(earlier.node != me.id for earlier in same_calls)


def _reuse_earlier(me: NodeRun, earlier: EarlierCall) -> Outcome:
    if earlier.outcome.status == "success":
        outcome = Outcome("success", earlier.outcome.output, earlier.outcome.packed)
        outcome.reused = "the record"
    else:
        outcome = _in_doubt(me, f"the same call was in doubt as {earlier.node} before this resume")
    me.marks = {"serial": earlier.serial}
    return outcome


def with_once_and_cache(call: Call, memory: Memory, make: Callable[[], Steps[Outcome]]) -> Steps[Outcome]:
    me, lifetime = call.me, call.me.node.cache
    if once := call.once:
        overrule = me.is_named or bool(call.tool.role and _is_own(me, memory.holder(once)))
        holder = yield Aside(lambda: memory.claim(once, me.id, overrule=overrule))
        if holder:
            me.marks = {"once": once}
            return _stored(me, holder.output, "once") if holder.state == "done" else _in_doubt(me, _held_by(holder))
    if lifetime is None or me.is_sensitive:
        return (yield from make())
    me.cache_key = cache_key(call)
    if not me.is_named and (cached := from_cache(me, lifetime)):
        return cached
    outcome = yield from make()
    if outcome.status == "success" and outcome.packed and outcome.packed.restorable:
        memory.remember(me.cache_key, outcome.packed, lifetime)
    return outcome


def _is_own(me: NodeRun, holder: Holder | None) -> bool:
    """A child workflow or an agent takes its own key back, since the record keeps its calls from being repeated."""
    return holder is not None and (holder.run_id, holder.node) == (me.run.id, me.id)


def from_cache(me: NodeRun, lifetime: float) -> Outcome | None:
    entry = me.run.memory.recall(me.cache_key) if me.run.memory and me.cache_key else None
    if entry is None or not 0 <= entry[0] < lifetime:
        return None
    outcome = _stored(me, entry[1], "the cache")
    return None if isinstance(outcome.output, Absent) else outcome


def _stored(me: NodeRun, stored: Any, source: str) -> Outcome:
    packed = SENSITIVE
    with suppress(Lost, OSError):
        packed = me.run.store.adopt(Packed(*stored))
    outcome = restored("success", packed, me.run.store)
    outcome.reused = source
    return outcome


def _held_by(holder: Holder) -> str:
    state = "in flight or in doubt" if holder.is_live else "in doubt"
    return f"the call for this once key is {state} as {holder.node} of run {holder.run_id}"


def _in_doubt(me: NodeRun, cause: str) -> Outcome:
    error = CallError("interrupted", doubt_message(me.run.id, me.id, cause))
    return Outcome("failed", error=me.failure(error, in_doubt=True))
