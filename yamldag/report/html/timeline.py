"""When each node ran, as bars on the run's wall time."""

from collections.abc import Sequence
from typing import NamedTuple

from yamldag.core.time import format_duration
from yamldag.record.fold import NodeRecord
from yamldag.report.html.outline import NOTABLE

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
