"""Nodes that can never run: their `join` can't be met, or they need branches that exclude each other."""

from itertools import product

from yamldag.language.expressions import Expression
from yamldag.workflow.model import Node, Section, Workflow

STRIKING = ("stop", "fail_fast")
# These bound the work in a large graph: conditions for each node, and pairs of them in all.
TRACKED_CONDITIONS = 32
COMPARED_CONDITIONS = 1000


def check(workflow: Workflow) -> None:
    _check_joins(workflow)
    for section in (workflow.main, workflow.final):
        if sum(bool(node.when) for node in section.nodes.values()) > 1:
            _check_conditions(section)


def _check_conditions(section: Section) -> None:
    finder = _ExclusionFinder()
    # For each node, the nodes whose `when` must have been true if it succeeded.
    gates: dict[str, list[Node]] = {}
    for node in map(section.nodes.__getitem__, section.graph.order):
        needs_all = node.join == "all_succeeded" or (node.join == "any_succeeded" and len(node.needs) == 1)
        before: list[Node] = []
        for name in node.needs if needs_all else ():
            added = [gate for gate in gates.get(name, ()) if gate not in before]
            if pair := finder.pair(before, added):
                message = f"{node.id} can never run: it needs both {pair}, whose conditions exclude each other"
                hint = "add `join: none_failed`, and read a skipped node's output with | default(...)"
                node.entry.place.error("exclusive-branches", message, hint, key=True)
                break  # It gets no gates, since its dependants would only repeat the error.
            before = (before + added)[:TRACKED_CONDITIONS]
        else:
            # `this` differs from node to node.
            own = [node] if node.when and all(read.path[0] != "this" for read in node.when.reads) else []
            if pair := finder.pair(before, own):
                _report(node, f"the conditions of {pair} exclude each other", "add `join: none_failed`, or change one")
            else:
                gates[node.id] = own + before


class _ExclusionFinder:
    def __init__(self) -> None:
        self._verdicts: dict[tuple[str, str], bool] = {}

    def pair(self, some: list[Node], others: list[Node]) -> str | None:
        """A node of each list, if their conditions exclude each other."""
        for first, second in product(some, others):
            if first.when and second.when and self._excludes(first.when, second.when):
                return f"{first.id} and {second.id}"
        return None

    def _excludes(self, first: Expression, second: Expression) -> bool:
        key = first.source, second.source
        if key not in self._verdicts and len(self._verdicts) < COMPARED_CONDITIONS:
            paths = {read.path for read in first.reads}
            if first.source != second.source and any(read.path in paths for read in second.reads):
                from yamldag.language.jinja.exclusion import exclude_each_other

                self._verdicts[key] = exclude_each_other(first, second)
        return self._verdicts.get(key, False)


def _check_joins(workflow: Workflow) -> None:
    choosy = [node for node in workflow.main.nodes.values() if node.join in ("any_failed", "any_succeeded")]
    if not choosy:
        return
    survivable = _survivable(workflow.main)
    handlers = {node.id: node for node in choosy if node.join == "any_failed" and node.needs}
    for node in choosy:
        if not node.needs:
            more = f", or move {node.id} under finally" if node.join == "any_failed" else ""
            _report(node, f"join: {node.join} judges the nodes before it, and it has none", f"add needs{more}")
        elif node.id in handlers and survivable.isdisjoint(node.needs):
            cause = f"a failure of {node.needs[0]} stops the run before anything else starts"
            _report(node, cause, f"move {node.id} under finally")
    for node in workflow.main.nodes.values():
        if node.join == "all_succeeded":
            _check_both_ways(node, handlers)


def _survivable(section: Section) -> set[str]:
    """The nodes that can fail or be canceled while the run goes on."""
    found: set[str] = set()
    for node_id in section.graph.order:
        node = section.nodes[node_id]
        if node.on_failure not in STRIKING or not found.isdisjoint(node.needs):
            found.add(node_id)
    return found


def _check_both_ways(node: Node, handlers: dict[str, Node]) -> None:
    needs = set(node.needs)
    for handler in filter(None, map(handlers.get, node.needs)):
        if all(each in needs for each in handler.needs):
            cause = f"it needs both {handler.needs[0]} and {handler.id}, which runs only after a failure"
            _report(node, cause, "add `join: any_succeeded` to run after either")
            return


def _report(node: Node, cause: str, hint: str) -> None:
    node.entry.place.warn("never-runs", f"{node.id} can never run: {cause}", hint, key=True)
