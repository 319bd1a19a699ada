"""Work, span and critical path of a run, from the time that its calls really took."""

from collections import defaultdict
from typing import NamedTuple

from yamldag.core.graph import Graph
from yamldag.record.fold import NodeRecord, RunRecord


class Timing(NamedTuple):
    wall: float
    work: float
    span: float
    critical_path: list[str]


def timing_of(record: RunRecord) -> Timing:
    parts: dict[str | None, dict[str, list[NodeRecord]]] = defaultdict(lambda: defaultdict(list))
    for node in record.nodes.values():
        parts[node.parent][node.part].append(node)
    spans: dict[str, float] = {}
    # A parent is recorded before its children, so this order meets the children first.
    for node in reversed(record.nodes.values()):
        below = parts[node.id].values() if node.id in parts else ()
        spans[node.id] = node.seconds + sum(_longest_path(part, spans)[1] for part in below)
    path, span = _longest_path(parts[None]["nodes"], spans)
    work = sum(node.seconds for node in record.nodes.values())
    return Timing(record.wall, work, span, [name for name in path if record.nodes[name].start is not None])


def _longest_path(nodes: list[NodeRecord], spans: dict[str, float]) -> tuple[list[str], float]:
    ids = {node.id for node in nodes}
    return Graph({node.id: [each for each in node.needs if each in ids] for node in nodes}).critical_path(
        spans.__getitem__
    )
