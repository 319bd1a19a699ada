"""A run: its graph, timeline and account, and the details of its nodes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from yamldag.core.time import format_duration
from yamldag.record.events import Event
from yamldag.record.fold import NodeRecord, RunRecord
from yamldag.report.html.layout import Card, Layout
from yamldag.report.html.logs import LogTail, tails_of
from yamldag.report.html.outline import NOTABLE, Outline, state_counts
from yamldag.report.html.rendering import page, render
from yamldag.report.html.timeline import Timeline
from yamldag.report.html.wording import FULL_ROOM, counted
from yamldag.report.timing import timing_of

# In characters. The nodes of a page share this room, except the first notable ones, which get their full room.
SHARED_ROOM = 2_000_000
NODES_WITH_FULL_ROOM = 50
MOST_FOLDS = 100
NOUNS = {"items": "item", "steps": "step", "nodes": "node", "finally": "node"}


class Fold(NamedTuple):
    """What is inside a loop, an agent or a child workflow."""

    node: NodeRecord
    size: str
    counts: dict[str, int]
    parts: list[NodeRecord]
    left_out: int
    # Only a child workflow's nodes have edges to draw.
    layout: Layout | None


class Detail(NamedTuple):
    node: NodeRecord
    needs: list[NodeRecord]
    checks: list[NodeRecord]
    fold: Fold | None
    log: LogTail
    room: int


def run_view(record: RunRecord, logs: Iterable[Event], *, detail_url: str | None = None) -> Markup:
    """With `detail_url`, the page fetches a node's details from that address plus the node's id, and holds none."""
    outline, timing = Outline(record), timing_of(record)
    top = outline.visible(outline.top)
    outline.unfold(top)
    folded = [node for node in top if outline.inside(node)][:MOST_FOLDS]
    return render(
        "run",
        record=record,
        timing=timing,
        counts=state_counts(outline.top),
        nodes_left_out=len(outline.top) - len(top),
        layout=_layout(outline, top, timing.critical_path),
        timeline=Timeline(top, record.wall, timing.critical_path),
        folds=[_fold(outline, node, drawn=True) for node in folded],
        failures=[node for node in top if node.status == "failed"],
        doubts=[node for node in outline.shown.values() if node.awaits_finding],
        waiting=[node for node in outline.shown.values() if node.status == "waiting" and node.question],
        details=[] if detail_url else _details(outline, list(outline.shown.values()), logs),
        detail_url=detail_url,
    )


def node_detail(record: RunRecord, node_id: str, logs: Iterable[Event]) -> Markup:
    """Raises KeyError if the run has no such node."""
    node, outline = record.nodes[node_id], Outline(record)
    outline.unfold([node])
    outline.shown.update((each, record.nodes[each]) for each in node.needs if each in record.nodes)
    return render("one_detail", detail=_details(outline, [node], logs)[0])


def run_page(record: RunRecord, logs: Iterable[Event]) -> str:
    return page(record.head["workflow"], f"run {record.head['run_id']}", run_view(record, logs))


def _details(outline: Outline, nodes: list[NodeRecord], logs: Iterable[Event]) -> list[Detail]:
    rooms = {node.id: min(FULL_ROOM, SHARED_ROOM // len(nodes)) for node in nodes}
    notable = [node.id for node in nodes if node.status in NOTABLE]
    rooms.update(dict.fromkeys(notable[:NODES_WITH_FULL_ROOM], FULL_ROOM))
    tails = tails_of(logs, rooms)
    return [
        Detail(
            node,
            [outline.shown[each] for each in node.needs if each in outline.shown],
            outline.visible(outline.checks(node)),
            _fold(outline, node, drawn=False),
            tails[node.id],
            rooms[node.id],
        )
        for node in nodes
    ]


def _fold(outline: Outline, node: NodeRecord, drawn: bool) -> Fold | None:
    if not (inside := outline.inside(node)):
        return None
    parts = outline.visible(inside)
    is_graph = drawn and parts and inside[0].part in ("nodes", "finally")
    layout = _layout(outline, outline.visible(outline.with_checks(parts))) if is_graph else None
    return Fold(node, _size(inside), state_counts(inside), parts, len(inside) - len(parts), layout)


def _size(inside: list[NodeRecord]) -> str:
    return counted(len(inside), NOUNS[inside[0].part])


def _layout(outline: Outline, nodes: list[NodeRecord], critical_path: Sequence[str] = ()) -> Layout:
    path = []
    for node_id in critical_path:
        checks = outline.checks(outline.record.nodes[node_id])
        path += [max(checks, key=lambda check: check.end or 0).id, node_id] if checks else [node_id]
    return Layout([_card(outline, node) for node in nodes], path)


def _card(outline: Outline, node: NodeRecord) -> Card:
    # A check is drawn between the node that it guards and all that this node needs.
    guarded = outline.record.nodes[node.parent] if node.parent and node.part == "checks" else None
    needs = [*node.needs, *guarded.needs] if guarded else [check.id for check in outline.checks(node)] or node.needs
    inside = outline.inside(node)
    return Card(
        node.id,
        node.origin.removeprefix("rule:") if guarded else node.id.removeprefix(f"{node.parent}/"),
        f"{node.tool} · {_size(inside) if inside else _outcome(node)}",
        node.status,
        node.origin,
        needs,
        in_finally=(guarded or node).part == "finally",
        is_folded=bool(inside),
        inside=state_counts(inside),
        in_doubt=node.in_doubt,
    )


def _outcome(node: NodeRecord) -> str:
    if node.status == "success" and node.start is not None and node.end is not None:
        return format_duration(node.end - node.start)
    return node.status
