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
from yamldag.runtime.node import end_as_before, run_node
from yamldag.runtime.node_run import Inner, NodeRun
from yamldag.runtime.outcome import Outcome, combined_failure, passed_on, read_blob, result_of
from yamldag.runtime.tasks import NEXT_CHILD, TaskBody
from yamldag.secrets import MASK, StoredValue
from yamldag.workflow.model import Loop
from yamldag.workflow.sensitivity import CREDENTIAL_HINT, Exposure, Provenance, Tracker, holds_credential

LOOP_KEYS = ("foreach", "matrix")


def run_loop(node_run: NodeRun, loop: Loop) -> TaskBody[Outcome]:
    items, expanded = yield from evaluate(node_run, partial(_expand, node_run, loop))
    node_run.emit(events.EXPANDED(expanded))
    node_run.is_checked = True  # Each item has its own checks.
    feed = _Feed(node_run, loop, items)
    outcomes: dict[int, Outcome] = {}
    while len(outcomes) < len(items):
        feed.offer()
        ended = yield NEXT_CHILD
        feed.open -= 1
        outcomes[ended.index] = ended.result
    return (yield from _gather(node_run, items, outcomes))


def _expand(node_run: NodeRun, loop: Loop) -> tuple[list[Any], events.Expanded]:
    run, scope = node_run.run, node_scope(node_run)
    # The list has a vault of its own: each item masks only its own parts.
    tracker, exposure = Tracker(run.vault, node_run.origin_of, run.memo), Exposure.NONE
    if run.vault:
        exposure = tracker.track(
            (each for each in node_run.node.references if node_run.node.key_path(each)[0] in LOOP_KEYS), scope
        )
    node_run.item_origin = Provenance([tracker.vault], exposure == Exposure.WHOLE)
    # A loop that goes on has the very items that it had.
    if (kept := run.replay.items(node_run.record)) and isinstance(kept.output, list):
        node_run.item_origin = Provenance(
            [kept.vault or tracker.vault], kept.is_sensitive or node_run.item_origin.is_whole
        )
        return kept.output, {"count": len(kept.output), "same": True}
    try:
        items = items_of(loop, loop.source(scope))
    except CallError:
        node_run.vault = tracker.vault
        raise
    if exposure == Exposure.EMBEDDED:
        tracker.conceal_joined(items, node_run.node.references, scope, dict(node_run.node.entry.source))
    if holds_credential(tracker.vault):
        raise CallError("args", f"a credential with `refresh: true` can't feed a loop: {CREDENTIAL_HINT}")
    if node_run.node.entry.model_wrote:
        count_items(node_run, len(items))
    expanded: events.Expanded = {"count": len(items)}
    if run.state_store:
        expanded["items"] = pack(node_run, items, tracker.vault, node_run.item_origin.is_whole)
    if slots := run.replay.slots(node_run.record, items):
        expanded["slots"] = slots
    return items, expanded


class _Feed:
    """Keeps just one item in the queue. As that one begins, it offers the next."""

    def __init__(self, node_run: NodeRun, loop: Loop, items: list[Any]) -> None:
        self._me = node_run
        self._limit = loop.concurrency
        self._items = items
        self._next = 0
        self._one_is_queued = False
        self.open = 0

    def offer(self) -> None:
        node_run, index = self._me, self._next
        if self._one_is_queued or self.open >= self._limit or index == len(self._items):
            return
        # For child workflows this is the lower rank, so that those begun go on before another begins.
        item = NodeRun(
            node_run, node_run.frame, node_run.node, item_id(node_run.id, index), node_run.tail, node_run.tail
        )
        item.index, item.item_origin = index, node_run.item_origin
        item.scope = Inner(node_run.scope, item=self._items[index])
        self._next += 1
        self.open += 1
        self._one_is_queued = True
        node_run.run.scheduler.spawn(item, self._begin(item), queued=True)

    def _begin(self, item: NodeRun) -> TaskBody[Outcome]:
        self._one_is_queued = False
        self.offer()
        if item.record.status in ENDED:
            return end_as_before(item)
        return (yield from run_node(item))


def _gather(node_run: NodeRun, items: list[Any], by_index: dict[int, Outcome]) -> TaskBody[Outcome]:
    kept = [(item, by_index[index]) for index, item in enumerate(items) if by_index[index].status != "skipped"]
    troubled = [
        (item_id(node_run.id, index), each) for index, each in by_index.items() if each.error or each.status in BAD
    ]
    for _, each in kept:
        if each.vault:
            node_run.is_derived |= each.is_sensitive
            node_run.vault = node_run.vault.local()
            node_run.vault.add(each.vault.masks_in(each.output))
    try:
        if sum(each.output.size for _, each in kept if type(each.output) is Blob) > limits.OUTPUT_BYTES:
            kept = []
            raise too_large()
        outcome = _unless_delivered(node_run, troubled, len(kept))
        if outcome is None and (lost := next((each for _, each in kept if type(each.output) is Absent), None)):
            packed = StoredValue(MASK, {"lost": True})
            outcome = Outcome("degraded" if troubled else "success", lost.output, packed)
            outcome.error = combined_failure(troubled)
        if outcome is None:
            outcome = yield from keep(
                node_run, [read_blob(each.output) for _, each in kept], "degraded" if troubled else "success"
            )
            outcome.error = combined_failure(troubled, f"{len(troubled)} of {len(kept)} items degraded; ")
    except CallError as problem:
        outcome = Outcome("failed", error=node_run.failure(problem))
    outcome.items = [(item, by_index[index]) for index, item in enumerate(items)]
    outcome.results = [result_of(item, each) for item, each in kept]
    # A loop that failed has no output, but its `results` hold those of its items.
    origin = node_run.item_origin
    is_exposed = (
        node_run.vault is not node_run.run.vault
        or origin.is_whole
        or any(each is not node_run.run.vault for each in origin.vaults)
    )
    outcome.has_sensitive_items = origin.is_whole or (is_exposed and not outcome.vault) or node_run.is_sensitive
    return outcome


def _unless_delivered(node_run: NodeRun, troubled: list[tuple[str, Outcome]], count: int) -> Outcome | None:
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
