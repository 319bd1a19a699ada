"""One pass over one graph: start each node the moment that its own predecessors allow."""

from collections import deque

from yamldag.calls.frames import Frame, NodeRun
from yamldag.calls.outcome import Outcome, passed_on
from yamldag.calls.steps import NEXT_CHILD, Steps
from yamldag.compiler.model import Node
from yamldag.composites.node import conclude, end_as_before, spawn_node
from yamldag.composites.views import cause_of, view_of
from yamldag.core.states import GOOD
from yamldag.engine import Decision, Flow, judge

DEFAULT_SECONDS = 1.0


class GraphPass:
    def __init__(self, frame: Frame, main: "GraphPass | None" = None) -> None:
        """`main` is the pass over `nodes` when this is the one over `finally`."""
        self.frame = frame
        self.flow = Flow(frame.section.graph, frame.section.nodes)
        self._main = main
        self._ranks = frame.section.graph.remaining(self._seconds)
        self._freed = deque(self.flow.roots())
        self._running = 0

    def announce(self) -> None:
        frame, prefix = self.frame, self.frame.prefix
        needs = frame.section.graph.needs
        nodes = [
            [
                prefix + name,
                node.tool,
                node.entry.origin,
                [prefix + each for each in needs[name]] if prefix else needs[name],
            ]
            for name, node in frame.section.nodes.items()
        ]
        part = "nodes" if self._main is None else "finally"
        frame.run.emit("planned", frame.caller.id if frame.caller else None, {"part": part, "nodes": nodes})

    def steps(self) -> Steps[None]:
        freed = self._freed
        while True:
            while freed:
                self._start(freed.popleft())
            if not self._running:
                return
            ended = yield NEXT_CHILD
            self._running -= 1
            self._finish(ended, ended.result)

    def _seconds(self, name: str) -> float:
        estimate = self.frame.section.nodes[name].estimate
        return self.frame.run.history.get(self.frame.family + name, DEFAULT_SECONDS) if estimate is None else estimate

    def _start(self, name: str) -> None:
        frame = self.frame
        node = frame.section.nodes[name]
        rank = frame.rank + self._ranks[name]
        tail = rank - self._seconds(name) if node.base.child else rank
        me = NodeRun(frame, frame, node, frame.prefix + name, rank, tail)
        if frame.run.past and (outcome := frame.run.past.outcomes.get(me.id)):
            self._finish(me, end_as_before(me, outcome))
        elif not me.has_begun and (outcome := self._reason_not_to_run(node)):
            self._finish(me, conclude(me, outcome))
        else:
            self._running += 1
            spawn_node(me)

    def _reason_not_to_run(self, node: Node) -> Outcome | None:
        frame, only = self.frame, self.frame.run.only
        if only is not None and not (node.id in only or frame.caller or self._main):
            return Outcome("skipped", reason="--only left it out")
        if cause := frame.halted or frame.stopped:
            return passed_on("canceled", cause)
        decision = self._decide_first_of_finally(node, self._main) if self._main and not node.needs else None
        decision = decision or (self.flow.decide(node.id) if node.needs or not self._main else None)
        return passed_on(*decision) if decision else None

    @staticmethod
    def _decide_first_of_finally(node: Node, main: "GraphPass") -> Decision | None:
        join = node.join if "join" in node.entry.source else "always"
        return judge(join, main.frame.section.nodes, main.flow.setbacks)

    def _finish(self, me: NodeRun, outcome: Outcome) -> None:
        name = me.node.id
        self.frame.outcomes[name] = outcome
        self.frame.scope[name] = view_of(outcome, me.node.loop is not None)
        cause = "" if outcome.status in GOOD else cause_of(me.id, outcome)
        self._freed.extend(self.flow.finish(name, outcome.status, cause))
