"""`nodes` and `finally`: ids, edges, cycles, and the spread of sensitivity along them."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from yamldag.compiler.fields import names_in
from yamldag.compiler.model import Entry, Mention, Node, Section
from yamldag.compiler.nodes import NodeContext, compile_node
from yamldag.core.graph import Graph
from yamldag.document import Place
from yamldag.expressions import KEYWORDS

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


def spread_sensitivity(sections: Iterable[Section], nodes: Mapping[str, Node]) -> None:
    """A node that restates a secret or a sensitive output is sensitive too."""
    for section in sections:
        for node_id in section.graph.order:
            node = nodes[node_id]
            if node.mentions or node.use.callee.body:
                spread_sensitivity_to(node, nodes)


def spread_sensitivity_to(node: Node, nodes: Mapping[str, Node]) -> None:
    hidden = [mention for mention in node.mentions if reads_hidden(mention, nodes)]
    if any(node.key_path(mention) in (("foreach",), ("matrix",)) for mention in hidden):
        hidden += [each for each in node.mentions if each.read.path[0] == "item" and _computes(each)]
    node.reveals = [each.expression for each in hidden if each.expression and _derives(each)]
    if node.base.callee.tool.restates and (hidden or _tool_reads_secret(node)):
        node.sensitive = True


def reads_hidden(mention: Mention, nodes: Mapping[str, Node]) -> bool:
    path = mention.read.path
    if path[0] == "secrets":
        return not _only_asks(mention)
    node = nodes.get(str(path[0]))
    if node and node.child and not node.sensitive and path[1:2] == ("output",):
        keys = path[3:4] if node.loop else path[2:3]
        return any(output.sensitive for name, output in node.child.outputs.items() if name in keys)
    return bool(node and node.sensitive and path[1:2] not in (("status",), ("error",)))


def _only_asks(mention: Mention) -> bool:
    """`secrets.X is defined` tells nothing of the secret."""
    source = mention.expression.source if mention.expression else ""
    return mention.read.guarded and source.count("secrets") == source.count(" defined") + source.count(" undefined")


def _computes(mention: Mention) -> bool:
    return mention.expression is not None and not mention.expression.is_path


def _derives(mention: Mention) -> bool:
    return not (mention.read.path[0] == "secrets" and mention.expression and mention.expression.is_path)


def _tool_reads_secret(node: Node) -> bool:
    return any(reads_hidden(mention, {}) for mention in tool_mentions(node))


def tool_mentions(node: Node) -> list[Mention]:
    """What the named tools beneath a node read."""
    return [mention for use in node.use.chain() if use.callee.body for mention in use.callee.body.mentions]
