"""A `join` that the nodes before it can never meet. `when: false` is left alone: it says what it does."""

from yamldag.compiler.model import Node, Section, Workflow

STRIKING = ("stop", "fail_fast")


def check(workflow: Workflow) -> None:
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
