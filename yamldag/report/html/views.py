"""A run: its graph, timeline and account, and the details of its nodes."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from yamldag.core.time import format_duration
from yamldag.record.events import Event
from yamldag.record.fold import NodeRecord, RunRecord
from yamldag.report.brief import ORDER
from yamldag.report.html.layout import MOST_CARDS, Card, Layout
from yamldag.report.html.rendering import FULL_ROOM, counted, page, render
from yamldag.report.plan import Plan, PlannedNode
from yamldag.report.report import timing_of

# Which of a run's nodes a page shows. It stays small for a run of any size, and what went wrong comes first.


MOST_IN_A_FOLD = 200
MOST_IN_ALL_FOLDS = 2_000
NOTABLE = ("failed", "degraded", "waiting", "running")


class Outline:
    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self._parts: dict[str | None, list[NodeRecord]] = defaultdict(list)
        self._notable: set[str | None] = set()
        # A parent is recorded before its children, so this order meets the children first.
        for node in reversed(record.nodes.values()):
            if node.status in NOTABLE or node.id in self._notable:
                self._notable.update((node.id, node.parent))
        for node in record.nodes.values():
            self._parts[node.parent].append(node)
        self.top = self.with_checks(self._parts[None])
        self.shown = {node.id: node for node in self._notable_first(self.top)[:MOST_CARDS]}

    def unfold(self, parents: Iterable[NodeRecord]) -> None:
        """Show some of what is inside these nodes too, at every depth."""
        queue, room = self._notable_first(parents), MOST_IN_ALL_FOLDS
        for only_notable in (True, False):
            for parent in queue:
                parts = self._notable_first(self._parts.get(parent.id, ()))[:MOST_IN_A_FOLD]
                wanted = [part for part in parts if part.id in self._notable or not only_notable]
                fresh = [part for part in wanted if part.id not in self.shown][:room]
                self.shown.update((part.id, part) for part in fresh)
                queue.extend(fresh)
                room -= len(fresh)

    def inside(self, node: NodeRecord) -> list[NodeRecord]:
        """Its items, steps or child workflow's nodes."""
        return [part for part in self._parts.get(node.id, ()) if part.part != "checks"]

    def checks(self, node: NodeRecord) -> list[NodeRecord]:
        return [part for part in self._parts.get(node.id, ()) if part.part == "checks"]

    def with_checks(self, nodes: Iterable[NodeRecord]) -> list[NodeRecord]:
        return [each for node in nodes for each in (*self.checks(node), node)]

    def visible(self, nodes: Iterable[NodeRecord]) -> list[NodeRecord]:
        return [node for node in nodes if node.id in self.shown]

    def _notable_first(self, nodes: Iterable[NodeRecord]) -> list[NodeRecord]:
        return sorted(nodes, key=lambda node: node.id not in self._notable)


def state_counts(nodes: Iterable[NodeRecord]) -> dict[str, int]:
    counts: Counter[str] = Counter(node.status for node in nodes)
    return {state: counts[state] for state in ORDER if state in counts}


# When each node ran, as bars on the run's wall time.


MOST_BARS = 150
TICKS = 4
# In percent, so that the shortest call can still be seen.
NARROWEST = 0.4


class Bar(NamedTuple):
    node: NodeRecord
    seconds: float
    left: float
    width: float
    is_critical: bool


class Timeline:
    def __init__(self, nodes: Sequence[NodeRecord], wall: float, critical_path: Sequence[str]) -> None:
        self._wall = wall or 1.0
        self._critical = set(critical_path)
        bars = [self._bar(node, node.start) for node in nodes if node.start is not None]
        bars.sort(key=lambda bar: (bar.node.status not in NOTABLE, not bar.is_critical, -bar.seconds))
        self.bars = sorted(bars[:MOST_BARS], key=lambda bar: bar.node.start or 0)
        self.left_out = len(bars) - len(self.bars)
        self.ticks = [format_duration(wall * tick / TICKS) for tick in range(TICKS + 1)]

    def _bar(self, node: NodeRecord, start: float) -> Bar:
        seconds = max(0, (self._wall if node.end is None else node.end) - start)
        width = max(NARROWEST, 100 * seconds / self._wall)
        left = min(100 * start / self._wall, 100 - width)
        return Bar(node, seconds, round(left, 2), round(width, 2), node.id in self._critical)


# The end of each node's log, gathered in one pass and in bounded memory.


# In characters: what a line costs beyond its text, so that short lines are bounded too.
LINE_COST = 20


class Passage(NamedTuple):
    attempt: int
    stream: str
    text: str


class LogTail:
    def __init__(self, room: int) -> None:
        self.room = room
        self.lines_left_out = 0
        self._lines: deque[Passage] = deque()
        self._used = 0

    def add(self, event: Event) -> None:
        attempt, stream = event.data["attempt"], event.data["stream"]
        for line in event.data["lines"]:
            text = line if len(line) < self.room // 2 else f"{line[: self.room // 2]}…"
            self._lines.append(Passage(attempt, stream, text))
            self._used += len(text) + LINE_COST
            while self._used > self.room:
                self._used -= len(self._lines.popleft().text) + LINE_COST
                self.lines_left_out += 1

    @property
    def passages(self) -> list[Passage]:
        runs = groupby(self._lines, key=lambda line: (line.attempt, line.stream))
        return [Passage(*source, "\n".join(line.text for line in lines)) for source, lines in runs]


def tails_of(logs: Iterable[Event], rooms: Mapping[str, int]) -> dict[str, LogTail]:
    tails = {node_id: LogTail(room) for node_id, room in rooms.items()}
    for event in logs:
        if event.node in tails:
            tails[event.node].add(event)
    return tails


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


# A graph before it runs.


FOLDED_TOOLS = ("workflow", "agent")
LOOP_NOTES = ("foreach", "matrix", "each item")
CAPTION_NOTES = (*LOOP_NOTES, "when", "poll")


def graph_view(plan: Plan) -> Markup:
    nodes = list(plan.nodes.values())[:MOST_CARDS]
    return render("plan", plan=plan, nodes=nodes, layout=Layout(list(map(_plan_card, nodes)), plan.critical_path))


def graph_page(plan: Plan) -> str:
    return page(plan.name, "graph", graph_view(plan))


def _plan_card(node: PlannedNode) -> Card:
    label = node.origin.removeprefix("rule:") if node.origin.startswith("rule:") else node.id
    keys = (note.partition(":")[0] for note in node.notes)
    caption = " · ".join([node.tool, *(key for key in keys if key in CAPTION_NOTES)])
    is_folded = node.tool in FOLDED_TOOLS or any(note in LOOP_NOTES for note in node.notes)
    return Card(node.id, label, caption, "planned", node.origin, node.needs, node.in_finally, is_folded)
