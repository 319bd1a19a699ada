"""Which node may run next: in-degree counters, joins, and the spread of a failure."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Protocol

from yamldag.core.graph import Graph
from yamldag.core.states import BAD, GOOD, State


class Joining(Protocol):
    @property
    def join(self) -> str: ...

    @property
    def needs(self) -> Collection[str]:
        """The predecessors that the join judges. The graph may hold more edges, which only order."""


class Decision(NamedTuple):
    """Why a node does not run."""

    state: Literal["skipped", "canceled"]
    reason: str


class Setback(NamedTuple):
    """The end of a node that did not succeed. Setbacks sort by when their first cause struck."""

    turn: int
    state: State
    cause: str


def judge(join: str, predecessors: Collection[str], setbacks: Mapping[str, Setback]) -> Decision | None:
    """None if a node with this join runs, now that all its predecessors have ended."""
    suffered = [setbacks[node] for node in predecessors if node in setbacks]
    bad = min((setback for setback in suffered if setback.state in BAD), default=None)
    runs = {
        "all_succeeded": not suffered,
        "none_failed": not bad,
        "any_succeeded": len(suffered) < len(predecessors),
        "any_failed": bool(bad),
        "always": True,
    }
    if runs[join]:
        return None
    if join == "any_failed":
        return Decision("skipped", "nothing that it waits for failed")
    if bad:
        return Decision("canceled", bad.cause)
    return Decision("skipped", min(suffered).cause if suffered else "it waits for nothing that could succeed")


class Flow:
    """One pass over one graph. A finished node costs its out-edges, and a ready one its in-edges, once."""

    def __init__(self, graph: Graph, nodes: Mapping[str, Joining]) -> None:
        self._graph = graph
        self._nodes = nodes
        self._waiting_for = dict(graph.in_degree)
        self._turn_of_cause: dict[str, int] = {}
        self.setbacks: dict[str, Setback] = {}

    def roots(self) -> list[str]:
        return list(self._graph.waves[0]) if self._graph.waves else []

    def finish(self, node: str, state: State, cause: str) -> list[str]:
        """Take note of a node's end, and give the nodes that now wait for nothing."""
        if state not in GOOD:
            turn = self._turn_of_cause.setdefault(cause, len(self._turn_of_cause))
            self.setbacks[node] = Setback(turn, state, cause)
        freed = []
        waiting_for = self._waiting_for
        for successor in self._graph.successors[node]:
            waiting_for[successor] -= 1
            if not waiting_for[successor]:
                freed.append(successor)
        return freed

    def decide(self, node: str) -> Decision | None:
        """None if a freed node runs."""
        joining = self._nodes[node]
        if not self.setbacks and joining.join == "all_succeeded":
            return None
        return judge(joining.join, joining.needs, self.setbacks)
