"""The names by which a test speaks of a workflow's nodes and tools."""

import re
from collections.abc import Iterator

from yamldag.core.diagnostics import closest, suggest
from yamldag.core.ids import child_prefix, item_id
from yamldag.language.document.document import Place
from yamldag.workflow.model import Node, Workflow

INDEX = re.compile(r"\[(?:0|[1-9][0-9]*)\]")


def ids_for(node_id: str) -> list[str]:
    """An id, then the wider ones that cover it: `a[1]/b[2]`, `a[1]/b`, `a/b[2]` and `a/b`."""
    found = [node_id]
    for index in reversed(list(INDEX.finditer(node_id))):
        found += [each[: index.start()] + each[index.end() :] for each in found]
    return found


class Names:
    """Reports a key of a test file that could never match, which would otherwise pass in silence."""

    def __init__(self, workflow: Workflow) -> None:
        self._nodes = dict(_every_node(workflow))
        self._tools = dict.fromkeys(name for member in workflow.family() for name in _tools_of(member))
        # What the patches of the case being read bring in.
        self.scripted: set[str] = set()

    def check_call(self, key: str, place: Place) -> None:
        if key not in self._tools and not (self._is_scripted(key) or self._is_node(key)):
            hint = self._hint(key, [*self._nodes, *self._tools], "nodes and tools")
            place.error("unknown-node", f"the workflow has no node or tool '{key}'", hint, key=True)

    def check_node(self, key: str, place: Place) -> None:
        if self._is_scripted(key):
            return
        if not self._is_node(key):
            hint = self._hint(key, list(self._nodes), "nodes")
            place.error("unknown-node", f"the workflow has no node '{key}'", hint, key=True)
        elif loop := next((part for part, node in self._steps(key)[:-1] if node.loop and part == node.id), None):
            hint = f"name one item, as in {item_id(loop, 0)}"
            place.error("unknown-node", f"'{key}' is a node of every item of {loop}", hint, key=True)

    def _is_scripted(self, key: str) -> bool:
        return INDEX.sub("", key.partition("@")[0]) in self.scripted

    def _is_node(self, key: str) -> bool:
        target, is_check, _ = key.partition("@")
        if INDEX.sub("", target) not in self._nodes:
            return False
        steps = self._steps(target)
        indexes_fit = all(part == node.id or (node.loop and _is_item(part, node)) for part, node in steps)
        return indexes_fit and (not is_check or bool(steps[-1][1].guards))

    def _steps(self, key: str) -> list[tuple[str, Node]]:
        """Each part of `deploy[1]/install`, with its node."""
        parts = key.partition("@")[0].split("/")
        return [(part, self._nodes[INDEX.sub("", "/".join(parts[:depth]))]) for depth, part in enumerate(parts, 1)]

    def _hint(self, key: str, known: list[str], what: str) -> str:
        in_child = next((name for name in self._nodes if name.endswith(f"/{key}")), None)
        match = in_child or closest(INDEX.sub("", key), known)
        return f"did you mean '{match}'?" if match else suggest(key, known, what)


def _is_item(part: str, node: Node) -> bool:
    return bool(INDEX.fullmatch(part.removeprefix(node.id)))


def _every_node(workflow: Workflow) -> Iterator[tuple[str, Node]]:
    waiting = [("", workflow)]
    for prefix, member in waiting:
        for name, node in member.nodes.items():
            yield prefix + name, node
            if node.child:
                waiting.append((child_prefix(prefix + name), node.child))


def _tools_of(workflow: Workflow) -> Iterator[str]:
    nodes = workflow.nodes.values()
    yield from (use.callee.tool.name for node in nodes for use in node.use.chain())
    yield from (name for name, callee in workflow.catalogue.known.items() if callee.body)
    if any(node.guards for node in nodes):  # A rule's check may call any tool.
        yield from workflow.catalogue.everything()
