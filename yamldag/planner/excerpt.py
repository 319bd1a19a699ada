"""As much of a request as a prompt has room for, however large the graph."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from yamldag.planner.request import PlanRequest
from yamldag.providers.wording import as_json

NODES_CHARACTERS = 8_000
TOOLS_CHARACTERS = 12_000
FINISHED = ("success", "degraded", "skipped")
Described = dict[str, dict[str, Any]]


class Excerpt(NamedTuple):
    nodes: Described
    tools: Described
    nodes_left_out: int
    tools_left_out: int


def excerpt_of(request: PlanRequest) -> Excerpt:
    """Failed nodes get room first, then what the instruction or a refusal names. Finished ones are in the report."""
    words = set(re.findall(r"[\w-]+(?:\.[\w-]+)*", " ".join([request.instruction, *request.problems])))
    open_nodes = {name: node for name, node in request.nodes.items() if node.get("status") not in FINISHED}
    by_need = sorted(open_nodes, key=lambda name: (open_nodes[name].get("status") != "failed", name not in words))
    nodes = _fitting(open_nodes, by_need, NODES_CHARACTERS)
    words |= {node["tool"] for node in nodes.values()}
    tools = _fitting(request.tools, sorted(request.tools, key=lambda name: name not in words), TOOLS_CHARACTERS)
    return Excerpt(nodes, tools, len(open_nodes) - len(nodes), len(request.tools) - len(tools))


def line_of(name: str, described: dict[str, Any]) -> str:
    return f"{name}: {as_json(described)}"


def _fitting(described: Described, by_need: Iterable[str], room: int) -> Described:
    kept = set()
    for name in by_need:
        if (size := len(line_of(name, described[name])) + 1) <= room:
            room -= size
            kept.add(name)
    return {name: each for name, each in described.items() if name in kept}
