"""Which of a run's nodes a page shows. It stays small for a run of any size, and what went wrong comes first."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from yamldag.record.fold import NodeRecord, RunRecord
from yamldag.report.brief import ORDER
from yamldag.report.html.layout import MOST_CARDS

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
