"""`nodes` and `finally`: ids, edges and cycles."""

from collections.abc import Mapping
from itertools import pairwise

from yamldag.core.graph import Graph
from yamldag.language.document.document import Place
from yamldag.language.expressions import KEYWORDS
from yamldag.workflow.fields import names_in
from yamldag.workflow.model import Entry, Node, Section
from yamldag.workflow.nodes import NodeContext, compile_node

RESERVED = KEYWORDS | {"inputs", "secrets", "env", "run", "item", "this", "self"}
SHOWN_STEPS = 40


def compile_nodes(entries: Mapping[str, Entry], context: NodeContext) -> dict[str, Node]:
    for node_id, entry in entries.items():
        check_id(node_id, entry.place)
    return {node_id: compile_node(node_id, entry, context) for node_id, entry in entries.items()}


def check_id(node_id: str, place: Place) -> None:
    if node_id in RESERVED:
        hint = "a node goes under an id of its own, with `run:` indented below it" if node_id == "run" else None
        place.error(
            "reserved-id", f"'{node_id}' is a reserved word", hint or f"rename it, say to {node_id}_node", key=True
        )
    elif node_id.startswith("-") or not node_id.replace("-", "_").isidentifier():
        hint = "use letters, digits, _ and -, and start with a letter or _"
        place.error("bad-id", f"'{node_id}' can't be a node's id", hint, key=True)


def connect(nodes: Mapping[str, Node]) -> Section:
    """Build the graph and report its cycles."""
    graph = Graph({node_id: _all_edges(node, nodes) if node.waits else node.needs for node_id, node in nodes.items()})
    for cycle in graph.cycles():
        _report_cycle(cycle, nodes)
    return Section(nodes, graph)


def _all_edges(node: Node, section: Mapping[str, Node]) -> list[str]:
    return list(dict.fromkeys([*node.needs, *(name for name in awaited_by(node) if name in section)]))


def awaited_by(node: Node) -> list[str]:
    """The nodes that rules make it wait for."""
    return [name for names in (node.waits or {}).values() for name in names]


def _report_cycle(cycle: list[str], nodes: Mapping[str, Node]) -> None:
    shown = cycle if len(cycle) <= SHOWN_STEPS else [*cycle[: SHOWN_STEPS // 2], "...", *cycle[-SHOWN_STEPS // 2 :]]
    message = f"these nodes wait for each other: {' -> '.join(shown)}"
    for before, after in pairwise(cycle):
        if before not in nodes[after].needs:
            rule = next(rule.label for rule, names in (nodes[after].waits or {}).items() if before in names)
            hint = f"the rule {rule} makes {after} wait for {before}, so {before} can't depend on {after}"
            nodes[after].entry.place.error("rule-cycle", f"{message}, through the rule {rule}", hint, key=True)
            return
    node, before = nodes[cycle[0]], cycle[-2]
    hint = "a node can't wait for itself" if before == node.id else "remove one of these references or needs"
    for name, place in names_in(node.entry.source, "needs", node.entry.place):
        if name == before:
            place.error("cycle", message, hint)
            return
    read, place, _ = next(mention for mention in node.mentions if mention.read.path[0] == before)
    place.error("cycle", message, hint, word=before, offset=read.offset)
