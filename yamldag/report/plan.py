"""A graph before it runs, with the rules laid over it: its waves, critical path, and the bounds on its run time."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from yamldag.core.graph import Graph
from yamldag.core.ids import check_id, child_prefix
from yamldag.workflow.model import Node, Section, Workflow


class PlannedNode(NamedTuple):
    id: str
    tool: str
    needs: list[str]
    origin: str
    seconds: float
    # What a reader should know beyond the tool, such as a loop or a condition.
    notes: list[str]
    in_finally: bool
    # The predecessors that a rule added, each with that rule.
    ruled: dict[str, str]


class Plan:
    def __init__(self, workflow: Workflow, only: Collection[str] | None = None) -> None:
        self.name = workflow.name
        self.concurrency = workflow.concurrency
        main = list(_planned(workflow.main, only, in_finally=False))
        final = list(_planned(workflow.final, None, in_finally=True))
        self.nodes = {node.id: node for node in (*main, *final)}
        self.guards = guards_of(workflow, only)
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
        nodes = self.nodes.values()
        return {
            "nodes": {node.id: {"tool": node.tool, "needs": node.needs, "origin": node.origin} for node in nodes},
            "waves": [*self.waves, *self.final_waves],
            "finally": [name for wave in self.final_waves for name in wave],
            "critical_path": self.critical_path,
            "work": self.work,
            "span": self.span,
            "concurrency": self.concurrency,
            "bounds": list(self.bounds),
            "rules": self.guards,
            "rule_edges": [[before, node.id, rule] for node in nodes for before, rule in node.ruled.items()],
        }


def guards_of(workflow: Workflow, only: Collection[str] | None = None) -> dict[str, list[str]]:
    """Each guarded node, those of child workflows too, with its rules."""
    guards = {}
    members = [("", workflow)]
    for prefix, member in members:
        for name, node in member.nodes.items():
            if prefix or only is None or name in only or name in member.final.nodes:
                if node.guards:
                    guards[prefix + name] = [guard.rule.label for guard in node.guards]
                for step in node.calls()[1:]:
                    if step.guards:
                        guards[f"{child_prefix(prefix + name)}({step.tool})"] = [
                            guard.rule.label for guard in step.guards
                        ]
                if node.child:
                    members.append((child_prefix(prefix + name), node.child))
    return guards


def _planned(section: Section, only: Collection[str] | None, in_finally: bool) -> Iterator[PlannedNode]:
    for name, node in section.nodes.items():
        if only is None or name in only:
            needs = list(section.graph.needs[name])
            awaited = {
                each: rule.label
                for rule, names in (node.waits or {}).items()
                for each in names
                if each in section.nodes
            }
            checks = list(_checks(node, needs, in_finally)) if node.guards else []
            yield from checks
            ruled = awaited | {check.id: check.origin.removeprefix("rule:") for check in checks}
            every = [*needs, *(check.id for check in checks)]
            yield PlannedNode(name, node.tool, every, node.entry.origin, node.seconds, _notes(node), in_finally, ruled)


def _checks(node: Node, needs: list[str], in_finally: bool) -> Iterator[PlannedNode]:
    rules = sorted((guard.rule for guard in node.guards if guard.rule.check), key=lambda rule: not rule.asks_a_person)
    approvals = [check_id(node.id, rule.label) for rule in rules if rule.asks_a_person]
    for rule in rules:
        assert rule.check
        notes = ["each item"] * bool(node.loop) + ([f"when: {rule.when.source}"] if rule.when else [])
        before = needs if rule.asks_a_person else [*needs, *approvals]
        name, origin = check_id(node.id, rule.label), f"rule:{rule.id}"
        yield PlannedNode(name, rule.check.tool, before, origin, rule.check.seconds, notes, in_finally, {})


def _notes(node: Node) -> list[str]:
    source = node.entry.source
    flags = [key for key in ("foreach", "matrix", "poll", "cache", "once", "locked") if key in source]
    return flags + [f"{key}: {source[key]}" for key in ("when", "join", "on_failure") if key in source]
