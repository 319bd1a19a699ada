"""One pass over one graph: start each node the moment that its own predecessors allow."""

from collections import deque

from yamldag.core.states import ENDED, GOOD
from yamldag.record import events
from yamldag.runtime.ending import conclude
from yamldag.runtime.flow import Decision, Flow, judge
from yamldag.runtime.node import end_as_before, spawn_node
from yamldag.runtime.node_run import Frame, NodeRun
from yamldag.runtime.outcome import Outcome, passed_on
from yamldag.runtime.tasks import NEXT_CHILD, Steps
from yamldag.runtime.views import cause_of, view_of
from yamldag.workflow.model import DEFAULT_SECONDS, Node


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
        nodes = frame.section.outline
        if prefix := frame.prefix:
            nodes = [
                (prefix + name, tool, origin, [prefix + each for each in needs]) for name, tool, origin, needs in nodes
            ]
        part: events.Part = "nodes" if self._main is None else "finally"
        frame.run.emit(frame.caller.id if frame.caller else None, events.PLANNED({"part": part, "nodes": nodes}))

    def steps(self) -> Steps[None]:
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
        me = NodeRun(frame, frame, node, frame.prefix + name, rank, tail)
        if me.record.status in ENDED:
            self._finish(me, end_as_before(me))
        elif not me.record.is_begun and (outcome := self._reason_not_to_run(node)):
            self.passed_over.add(name)
            self._finish(me, conclude(me, outcome))
        else:
            self.live[name] = me
            spawn_node(me)

    def _reason_not_to_run(self, node: Node) -> Outcome | None:
        frame, only = self.frame, self.frame.run.only
        if only is not None and not (node.id in only or frame.caller or self._main or node.entry.added_by_model):
            return Outcome("skipped", reason="--only left it out")
        if cause := frame.halted or frame.stopped:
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

    def _finish(self, me: NodeRun, outcome: Outcome) -> None:
        name = me.node.id
        self.frame.outcomes[name] = outcome
        self.frame.scope[name] = view_of(outcome, me.node.loop is not None)
        self._tell_flow(name, me.id, outcome)

    def _tell_flow(self, name: str, node_id: str, outcome: Outcome) -> None:
        cause = "" if outcome.status in GOOD else cause_of(node_id, outcome)
        self._freed.extend(self.flow.finish(name, outcome.status, cause))
