"""A graph before it runs: its nodes, waves, critical path, and the bounds on its run time."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from yamldag.compiler.model import Section, Workflow
from yamldag.core.graph import Graph

DEFAULT_SECONDS = 1.0


class PlannedNode(NamedTuple):
    id: str
    tool: str
    needs: list[str]
    origin: str
    seconds: float
    # What a reader should know beyond the tool, such as a loop or a condition.
    notes: list[str]
    in_finally: bool


class Plan:
    def __init__(self, workflow: Workflow, only: Collection[str] | None = None) -> None:
        self.name = workflow.name
        self.concurrency = workflow.concurrency
        main = list(_planned(workflow.main, only, in_finally=False))
        final = list(_planned(workflow.final, None, in_finally=True))
        self.nodes = {node.id: node for node in (*main, *final)}
        graph = Graph({node.id: node.needs for node in main})
        self.waves = graph.waves
        self.final_waves = Graph({node.id: node.needs for node in final}).waves
        self.critical_path, self.span = graph.critical_path(lambda name: self.nodes[name].seconds)
        self.work = sum(node.seconds for node in main)

    @property
    def bounds(self) -> tuple[float, float]:
        """No schedule beats the first; none that keeps its slots busy is slower than the second (Graham's bound)."""
        return max(self.span, self.work / self.concurrency), self.span + (self.work - self.span) / self.concurrency

    def to_dict(self) -> dict[str, Any]:
        return {
            "nodes": {n.id: {"tool": n.tool, "needs": n.needs, "origin": n.origin} for n in self.nodes.values()},
            "waves": [*self.waves, *self.final_waves],
            "finally": [name for wave in self.final_waves for name in wave],
            "critical_path": self.critical_path,
            "work": self.work,
            "span": self.span,
            "concurrency": self.concurrency,
            "bounds": list(self.bounds),
        }


def _planned(section: Section, only: Collection[str] | None, in_finally: bool) -> Iterator[PlannedNode]:
    for name, node in section.nodes.items():
        if only is None or name in only:
            source = node.entry.source
            notes = [key for key in ("foreach", "matrix", "poll", "cache", "once") if key in source]
            notes += [f"{key}: {source[key]}" for key in ("when", "join", "on_failure") if key in source]
            seconds = DEFAULT_SECONDS if node.estimate is None else node.estimate
            yield PlannedNode(
                name, node.tool, list(section.graph.needs[name]), node.entry.origin, seconds, notes, in_finally
            )
