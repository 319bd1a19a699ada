"""`foreach` and `matrix`: one node run for each item, made only when a slot is free for it."""

from functools import partial
from typing import Any

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.ids import item_id
from yamldag.core.states import BAD, ENDED
from yamldag.core.values import Absent, Blob, too_large
from yamldag.record import events
from yamldag.runtime.call.prepare import evaluate, node_scope
from yamldag.runtime.call.results import keep, pack
from yamldag.runtime.inputs import items_of
from yamldag.runtime.model_limits import count_items
from yamldag.runtime.node import end_as_before, live
from yamldag.runtime.node_run import Inner, NodeRun
from yamldag.runtime.outcome import Outcome, combined_failure, loaded, passed_on, result_of
from yamldag.runtime.tasks import NEXT_CHILD, Steps
from yamldag.secrets import MASK, Packed
from yamldag.workflow.model import Loop
from yamldag.workflow.sensitivity import CREDENTIAL_HINT, Exposure, Origin, Tracker, holds_credential

LOOP_KEYS = ("foreach", "matrix")


def run_loop(me: NodeRun, loop: Loop) -> Steps[Outcome]:
    items, expanded = yield from evaluate(me, partial(_expand, me, loop))
    me.emit(events.EXPANDED(expanded))
    me.is_checked = True  # Each item has its own checks.
    feed = _Feed(me, loop, items)
    outcomes: dict[int, Outcome] = {}
    while len(outcomes) < len(items):
        feed.offer()
        ended = yield NEXT_CHILD
        feed.open -= 1
        outcomes[ended.index] = ended.result
    return (yield from _gather(me, items, outcomes))


def _expand(me: NodeRun, loop: Loop) -> tuple[list[Any], events.Expanded]:
    run, scope = me.run, node_scope(me)
    # The list has a vault of its own: each item masks only its own parts.
    tracker, exposure = Tracker(run.vault, me.origin_of, run.memo), Exposure.NONE
    if run.vault:
        exposure = tracker.track((each for each in me.node.mentions if me.node.key_path(each)[0] in LOOP_KEYS), scope)
    me.item_origin = Origin([tracker.vault], exposure == Exposure.WHOLE)
    # A loop that goes on has the very items that it had.
    if (kept := run.replay.items(me.record)) and isinstance(kept.output, list):
        me.item_origin = Origin([kept.vault or tracker.vault], kept.is_sensitive or me.item_origin.is_whole)
        return kept.output, {"count": len(kept.output), "same": True}
    try:
        items = items_of(loop, loop.source(scope))
    except CallError:
        me.vault = tracker.vault
        raise
    if exposure == Exposure.EMBEDDED:
        tracker.conceal_joined(items, me.node.mentions, scope, dict(me.node.entry.source))
    if holds_credential(tracker.vault):
        raise CallError("args", f"a credential with `refresh: true` can't feed a loop: {CREDENTIAL_HINT}")
    if me.node.entry.model_wrote:
        count_items(me, len(items))
    expanded: events.Expanded = {"count": len(items)}
    if run.memory:
        expanded["items"] = pack(me, items, tracker.vault, me.item_origin.is_whole)
    if slots := run.replay.slots(me.record, items):
        expanded["slots"] = slots
    return items, expanded


class _Feed:
    """Keeps just one item in the queue. As that one begins, it offers the next."""

    def __init__(self, me: NodeRun, loop: Loop, items: list[Any]) -> None:
        self._me = me
        self._limit = loop.concurrency
        self._items = items
        self._next = 0
        self._one_is_queued = False
        self.open = 0

    def offer(self) -> None:
        me, index = self._me, self._next
        if self._one_is_queued or self.open >= self._limit or index == len(self._items):
            return
        # For child workflows this is the lower rank, so that those begun go on before another begins.
        item = NodeRun(me, me.frame, me.node, item_id(me.id, index), me.tail, me.tail)
        item.index, item.item_origin = index, me.item_origin
        item.scope = Inner(me.scope, item=self._items[index])
        self._next += 1
        self.open += 1
        self._one_is_queued = True
        me.run.scheduler.spawn(item, self._begin(item), queued=True)

    def _begin(self, item: NodeRun) -> Steps[Outcome]:
        self._one_is_queued = False
        self.offer()
        if item.record.status in ENDED:
            return end_as_before(item)
        return (yield from live(item))


def _gather(me: NodeRun, items: list[Any], by_index: dict[int, Outcome]) -> Steps[Outcome]:
    kept = [(item, by_index[index]) for index, item in enumerate(items) if by_index[index].status != "skipped"]
    troubled = [(item_id(me.id, index), each) for index, each in by_index.items() if each.error or each.status in BAD]
    for _, each in kept:
        if each.vault:
            me.is_derived |= each.is_sensitive
            me.vault = me.vault.local()
            me.vault.add(each.vault.masks_in(each.output))
    try:
        if sum(each.output.size for _, each in kept if type(each.output) is Blob) > limits.OUTPUT_BYTES:
            kept = []
            raise too_large()
        outcome = _unless_delivered(me, troubled, len(kept))
        if outcome is None and (lost := next((each for _, each in kept if type(each.output) is Absent), None)):
            packed = Packed(MASK, {"lost": True})
            outcome = Outcome("degraded" if troubled else "success", lost.output, packed)
            outcome.error = combined_failure(troubled)
        if outcome is None:
            outcome = yield from keep(
                me, [loaded(each.output) for _, each in kept], "degraded" if troubled else "success"
            )
            outcome.error = combined_failure(troubled, f"{len(troubled)} of {len(kept)} items degraded; ")
    except CallError as problem:
        outcome = Outcome("failed", error=me.failure(problem))
    outcome.items = [(item, by_index[index]) for index, item in enumerate(items)]
    outcome.results = [result_of(item, each) for item, each in kept]
    # A loop that failed has no output, but its `results` hold those of its items.
    origin = me.item_origin
    is_exposed = (
        me.vault is not me.run.vault or origin.is_whole or any(each is not me.run.vault for each in origin.vaults)
    )
    outcome.has_sensitive_items = origin.is_whole or (is_exposed and not outcome.vault) or me.is_sensitive
    return outcome


def _unless_delivered(me: NodeRun, troubled: list[tuple[str, Outcome]], count: int) -> Outcome | None:
    bad = [part for part in troubled if part[1].status in BAD]
    if not bad:
        return None
    failed = [part for part in bad if part[1].status == "failed" or part[1].refused]
    if not failed:
        return passed_on("canceled", bad[0][1].reason or "", combined_failure(part for part in bad if part[1].in_doubt))
    error = combined_failure(failed, f"{len(failed)} of {count} items failed; ")
    assert error
    error["in_doubt"] = any(each.in_doubt for _, each in troubled)
    return Outcome("failed", error=error)
