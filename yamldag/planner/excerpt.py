"""Selects the parts of a request that fit in a prompt, however large the graph is."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from yamldag.planner.request import Described, PlanRequest
from yamldag.providers.prompting import as_json

NODES_CHARACTERS = 8_000
TOOLS_CHARACTERS = 12_000
# For each of the tools' `returns`, the finished outputs' shapes and the rules.
DETAIL_CHARACTERS = 4_000
FINISHED = ("success", "degraded", "skipped")


class Listing(NamedTuple):
    kept: Described
    left_out: int

    def __str__(self) -> str:
        lines = [_line(name, each) for name, each in self.kept.items()]
        return "\n".join([*lines, f"and {self.left_out:,} more"] if self.left_out else lines) or "none yet"


class Excerpt(NamedTuple):
    # Those that have not finished.
    nodes: Listing
    tools: Listing
    shapes: Listing
    rules: Listing


def excerpt_of(request: PlanRequest) -> Excerpt:
    """Failed nodes get room first, then whatever they, the instruction or a refusal name."""
    failed = {name: node for name, node in request.nodes.items() if node.get("status") == "failed"}
    words = _words(" ".join([request.instruction, *request.problems]))
    unfinished = {name: node for name, node in request.nodes.items() if node.get("status") not in FINISHED}
    nodes = _fit(unfinished, NODES_CHARACTERS, lambda name: (name not in failed, name not in words))
    words |= {node["tool"] for node in nodes.kept.values()} | _words(as_json(failed).replace(".", " "))

    def fit(described: Described, room: int) -> Listing:
        return _fit(described, room, lambda name: name not in words)

    # `returns` has its own room, so that a long one never costs the planner a tool.
    bare = {name: {key: tool[key] for key in tool if key != "returns"} for name, tool in request.tools.items()}
    tools = fit(bare, TOOLS_CHARACTERS)
    for name, returns in fit(_pick(request.tools, "returns"), DETAIL_CHARACTERS).kept.items():
        bare[name] |= returns
    shapes = fit(_pick(request.nodes, "output_shape"), DETAIL_CHARACTERS)
    return Excerpt(nodes, tools, shapes, fit(request.rules, DETAIL_CHARACTERS))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w-]+(?:\.[\w-]+)*", text))


def _pick(described: Described, key: str) -> Described:
    return {name: {key: each[key]} for name, each in described.items() if key in each}


def _line(name: str, described: dict[str, Any]) -> str:
    return f"{name}: {as_json(described)}"


def _fit(described: Described, room: int, priority: Callable[[str], Any]) -> Listing:
    kept = set()
    for name in sorted(described, key=priority):
        if (size := len(_line(name, described[name])) + 1) <= room:
            room -= size
            kept.add(name)
    return Listing({name: each for name, each in described.items() if name in kept}, len(described) - len(kept))
