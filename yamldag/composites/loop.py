"""`foreach` and `matrix`: one node run for each item, made only when a slot is free for it."""

import itertools
import math
from typing import Any

from yamldag.calls.distrust import count_items
from yamldag.calls.ending import conclude
from yamldag.calls.fingerprints import digest_of
from yamldag.calls.frames import Inner, NodeRun
from yamldag.calls.outcome import Outcome, loaded, passed_on, result_of
from yamldag.calls.prepare import node_scope
from yamldag.calls.results import keep, seal
from yamldag.calls.steps import NEXT_CHILD, Steps
from yamldag.compiler.model import Loop
from yamldag.composites.node import end_as_before, live
from yamldag.composites.relisting import refuse_changed_list, traces_of
from yamldag.composites.views import combined_failure
from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.ids import item_id
from yamldag.core.states import BAD
from yamldag.core.values import Absent, Blob, kind_of, too_large
from yamldag.secrets import SENSITIVE


def run_loop(me: NodeRun, loop: Loop) -> Steps[Outcome]:
    items = _expand(me, loop)
    me.is_checked = True  # Each item has its own checks.
    feed = _Feed(me, loop, items)
    outcomes: dict[int, Outcome] = {}
    while len(outcomes) < len(items):
        feed.offer()
        ended = yield NEXT_CHILD
        feed.open -= 1
        outcomes[ended.index] = ended.result
    return (yield from _gather(me, items, outcomes))


def _expand(me: NodeRun, loop: Loop) -> list[Any]:
    """A resumed loop goes on with the very items that it had."""
    run = me.run
    items = run.past.items.get(me.id) if run.past else None
    data: dict[str, Any] = {}
    if items is None:
        items = _items(loop, loop.source(node_scope(me)))
        if me.node.entry.model_wrote:
            count_items(me, len(items))
        refuse_changed_list(me, items)
        if run.memory:
            data["items"] = sealed = seal(run, items)
            if not sealed.restorable:
                data["unstored"] = traces_of(me, items)
    run.emit("expanded", me.id, {"count": len(items), **data})
    return items


class _Feed:
    """Keeps just one item in the queue. As that one begins, it offers the next."""

    def __init__(self, me: NodeRun, loop: Loop, items: list[Any]) -> None:
        self._me = me
        self._limit = loop.concurrency
        self._items = items
        self._next = 0
        self._one_is_queued = False
        self.open = 0
        finished = me.run.past.finished_items.pop(me.id, ()) if me.run.past else ()
        self._finished = {digest_of(item): outcome for item, outcome in finished}

    def offer(self) -> None:
        me, index = self._me, self._next
        if self._one_is_queued or self.open >= self._limit or index == len(self._items):
            return
        # For child workflows this is the lower rank, so that those begun go on before another begins.
        item = NodeRun(me, me.frame, me.node, item_id(me.id, index), me.tail, me.tail)
        item.index = index
        item.scope = Inner(me.scope, item=self._items[index])
        self._next += 1
        self.open += 1
        self._one_is_queued = True
        me.run.scheduler.spawn(item, self._begin(item), queued=True)

    def _begin(self, item: NodeRun) -> Steps[Outcome]:
        self._one_is_queued = False
        self.offer()
        if item.run.past and (outcome := item.run.past.outcomes.pop(item.id, None)):
            return end_as_before(item, outcome)
        if self._finished and (outcome := self._finished.pop(digest_of(item.scope["item"]), None)):
            outcome.reused = outcome.reused or "before the patch"
            return conclude(item, outcome)
        return (yield from live(item))


def _items(loop: Loop, source: Any) -> list[Any]:
    if not loop.is_matrix:
        _refuse_past_limit(len(_as_list(source, "foreach")))
        return list(source)
    if not isinstance(source, dict):
        raise CallError("args", f"matrix needs a mapping of lists, but got {kind_of(source)}")
    axes = [_as_list(axis, f"matrix.{name}") for name, axis in source.items()]
    _refuse_past_limit(math.prod(map(len, axes)))
    return [dict(zip(source, choice, strict=True)) for choice in itertools.product(*axes)] if axes else []


def _as_list(value: Any, key: str) -> list[Any]:
    if isinstance(value, list):
        return value
    fixes = {
        "text": "set `parse: lines` or `parse: json` on the node that gives it, or add | lines",
        "a mapping": "name the list inside it, or add | items",
        "null": "add | default([])",
    }
    fix = fixes.get(kind_of(value))
    raise CallError("args", f"{key} needs a list, but got {kind_of(value)}" + (f"; {fix}" if fix else ""))


def _refuse_past_limit(count: int) -> None:
    if count > limits.ITEMS:
        raise CallError("args", f"a loop takes at most {limits.ITEMS:,} items, not {count:,}; group them with | batch")


def _gather(me: NodeRun, items: list[Any], by_index: dict[int, Outcome]) -> Steps[Outcome]:
    kept = [(item, by_index[index]) for index, item in enumerate(items) if by_index[index].status != "skipped"]
    troubled = [(item_id(me.id, index), each) for index, each in by_index.items() if each.error or each.status in BAD]
    try:
        if sum(each.output.size for _, each in kept if type(each.output) is Blob) > limits.OUTPUT_BYTES:
            kept = []
            raise too_large()
        outcome = _unless_delivered(me, troubled, len(kept))
        if outcome is None and (lost := next((each for _, each in kept if type(each.output) is Absent), None)):
            outcome = Outcome(
                "degraded" if troubled else "success", lost.output, SENSITIVE, error=combined_failure(troubled)
            )
        if outcome is None:
            outcome = yield from keep(
                me, [loaded(each.output) for _, each in kept], "degraded" if troubled else "success"
            )
            outcome.error = combined_failure(troubled, f"{len(troubled)} of {len(kept)} items degraded; ")
    except CallError as problem:
        outcome = Outcome("failed", error=me.failure(problem))
    outcome.items = [(item, by_index[index]) for index, item in enumerate(items)]
    outcome.results = [result_of(item, each) for item, each in kept]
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
