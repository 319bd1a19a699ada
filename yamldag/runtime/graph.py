"""One pass over one graph: start each node the moment that its own predecessors allow."""

from collections import deque
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Protocol

from yamldag.core.graph import Graph, reachable
from yamldag.core.states import BAD, ENDED, GOOD, State
from yamldag.record import events
from yamldag.runtime.node import end_as_before, spawn_node
from yamldag.runtime.node_run import Frame, NodeRun, conclude
from yamldag.runtime.outcome import Outcome, cause_of, passed_on, view_of
from yamldag.runtime.tasks import NEXT_CHILD, TaskBody
from yamldag.secrets import StoredValue
from yamldag.workflow.model import DEFAULT_SECONDS, CompiledWorkflow, Node

# Which node may run next: in-degree counters, joins, and the spread of a failure.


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


class GraphPass:
    def __init__(self, frame: Frame, main: "GraphPass | None" = None) -> None:
        """`main` is the pass over `nodes` when this is the one over `finally`."""
        self.frame = frame
        self._main = main
        # The nodes that are queued or at work.
        self.live: dict[str, NodeRun] = {}
        # The nodes that ended on their predecessors' account, with no turn of their own.
        self.passed_over: set[str] = set()
        self._freed: deque[str] = deque()
        self.take_graph()

    def take_graph(self) -> None:
        """Begin on the frame's graph, or go on with it after a patch."""
        frame, graph = self.frame, self.frame.section.graph
        self.flow = Flow(graph, frame.section.nodes)
        self._ranks = graph.remaining(self._seconds) if frame.run.history else frame.section.ranks
        self._freed.extend(self.flow.roots())
        for name, outcome in frame.outcomes.items():
            if name in graph.needs:
                self._tell_flow(name, frame.prefix + name, outcome)
        nodes = frame.section.summary
        if prefix := frame.prefix:
            nodes = [
                (prefix + name, tool, origin, [prefix + each for each in needs]) for name, tool, origin, needs in nodes
            ]
        part: events.Part = "nodes" if self._main is None else "finally"
        frame.run.emit(frame.caller.id if frame.caller else None, events.PLANNED({"part": part, "nodes": nodes}))

    def steps(self) -> TaskBody[None]:
        while True:
            self.start_freed()
            if not (self.frame.children or self.frame.ended):
                return
            ended: NodeRun = yield NEXT_CHILD
            # One that a patch has replaced ends unheard.
            if self.live.get(ended.node.id) is ended:
                del self.live[ended.node.id]
                self._finish(ended, ended.result)

    def start_freed(self) -> None:
        freed, outcomes, live = self._freed, self.frame.outcomes, self.live
        while freed:
            name = freed.popleft()
            if name not in outcomes and name not in live:
                self._start(name)

    def _seconds(self, name: str) -> float:
        estimate = self.frame.section.nodes[name].estimate
        return self.frame.run.history.get(self.frame.family + name, DEFAULT_SECONDS) if estimate is None else estimate

    def _start(self, name: str) -> None:
        frame = self.frame
        node = frame.section.nodes[name]
        rank = frame.rank + self._ranks[name]
        tail = rank - self._seconds(name) if node.child else rank
        node_run = NodeRun(frame, frame, node, frame.prefix + name, rank, tail)
        if node_run.record.status in ENDED:
            self._finish(node_run, end_as_before(node_run))
        elif not node_run.record.is_begun and (outcome := self._reason_not_to_run(node)):
            self.passed_over.add(name)
            self._finish(node_run, conclude(node_run, outcome))
        else:
            self.live[name] = node_run
            spawn_node(node_run)

    def _reason_not_to_run(self, node: Node) -> Outcome | None:
        frame, only = self.frame, self.frame.run.only
        if only is not None and not (node.id in only or frame.caller or self._main or node.entry.added_by_model):
            return Outcome("skipped", reason="--only left it out")
        if cause := frame.cancel_reason or frame.stopped:
            return passed_on("canceled", cause)
        if self._main and not node.needs:
            decision = self._decide_first_of_finally(node, self._main)
        else:
            decision = self.flow.decide(node.id)
        return passed_on(*decision) if decision else None

    @staticmethod
    def _decide_first_of_finally(node: Node, main: "GraphPass") -> Decision | None:
        join = node.join if "join" in node.entry.source else "always"
        return judge(join, main.frame.section.nodes, main.flow.setbacks)

    def _finish(self, node_run: NodeRun, outcome: Outcome) -> None:
        name = node_run.node.id
        self.frame.outcomes[name] = outcome
        self.frame.scope[name] = view_of(outcome, node_run.node.loop is not None)
        self._tell_flow(name, node_run.id, outcome)

    def _tell_flow(self, name: str, node_id: str, outcome: Outcome) -> None:
        cause = "" if outcome.status in GOOD else cause_of(node_id, outcome)
        self._freed.extend(self.flow.finish(name, outcome.status, cause))


# A running graph takes a patch: changed nodes start afresh, and those that their failure canceled are judged again.


class LivePatch:
    def __init__(self, graph: GraphPass) -> None:
        self._graph = graph
        self._frame = graph.frame

    def has_started(self, name: str) -> bool:
        if running := self._graph.live.get(name):
            return running.has_had_its_turn
        outcome = self._frame.outcomes.get(name)
        return bool(outcome and name not in self._graph.passed_over and outcome.status != "skipped")

    def adopt(self, workflow: CompiledWorkflow) -> None:
        frame, run = self._frame, self._frame.run
        old, new = frame.section.nodes, workflow.main.nodes
        changed = [
            name for name, node in old.items() if name not in new or new[name].entry.revision != node.entry.revision
        ]
        reopened = reachable(changed, lambda name: filter(self._had_no_turn, frame.section.graph.successors[name]))
        loops = [name for name in old if name in reopened and self._forget(name) and name in new]
        relisted = [
            name for name in loops if new[name].entry.source.get("foreach") != old[name].entry.source.get("foreach")
        ]
        begun = [name for name in loops if name not in relisted]
        for name, running in self._graph.live.items():
            # A node in the queue has not been prepared yet, so it must not miss a rule's new edge or guard.
            if not running.has_had_its_turn:
                running.node = new[name]
        reset = [name for name in old if name in reopened and (name in new or name in workflow.retired)]
        removed = [name for name in old if name not in new]
        run.emit(None, events.REOPENED({"reset": reset, "begun": begun, "relisted": relisted, "removed": removed}))
        for name in (name for name in workflow.retired if name in old):
            frame.outcomes[name] = retired_outcome(workflow, name)
            run.emit(
                name,
                events.ENDED({"status": "degraded", "error": workflow.retired[name], "reason": "a patch removed it"}),
            )
        frame.workflow, frame.section = workflow, workflow.main
        self._graph.take_graph()
        self._graph.start_freed()
        run.scheduler.call_attention()

    def _had_no_turn(self, name: str) -> bool:
        """Its join was judged, on ends that a patch may undo, but nothing of its own has happened."""
        running = self._graph.live.get(name)
        return name in self._graph.passed_over or bool(running and not running.has_had_its_turn)

    def _forget(self, name: str) -> bool:
        """Gives whether it is a loop that keeps its finished items."""
        running = self._graph.live.pop(name, None)
        outcome = self._frame.outcomes.pop(name, None) or (running.held if running else None)
        self._graph.passed_over.discard(name)
        if running:
            running.is_replaced = True
            self._frame.run.scheduler.cancel(running, "a patch replaced it")
        if outcome is None or outcome.items is None:
            return False
        self._frame.run.replay.keep_loop(self._frame.run.record.nodes[name], outcome.items)
        return True


def retired_outcome(workflow: CompiledWorkflow, name: str) -> Outcome:
    """A failed node that a patch removed counts as degraded, so that the run does not pass for a clean one."""
    return Outcome("degraded", None, StoredValue(None), error=workflow.retired[name])
