"""A running graph takes a patch: changed nodes start afresh, and those that their failure canceled are judged again."""

from yamldag.core.graph import reachable
from yamldag.record import events
from yamldag.runtime.graph import GraphPass
from yamldag.runtime.outcome import Outcome
from yamldag.secrets import Packed
from yamldag.workflow.model import Workflow


class Adoption:
    def __init__(self, graph: GraphPass) -> None:
        self._graph = graph
        self._frame = graph.frame

    def has_started(self, name: str) -> bool:
        if running := self._graph.live.get(name):
            return running.has_had_its_turn
        outcome = self._frame.outcomes.get(name)
        return bool(outcome and name not in self._graph.passed_over and outcome.status != "skipped")

    def adopt(self, workflow: Workflow) -> None:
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
            self._frame.run.scheduler.halt(running, "a patch replaced it")
        if outcome is None or outcome.items is None:
            return False
        self._frame.run.replay.keep_loop(self._frame.run.record.nodes[name], outcome.items)
        return True


def retired_outcome(workflow: Workflow, name: str) -> Outcome:
    """A failed node that a patch removed counts as degraded, so that the run does not pass for a clean one."""
    return Outcome("degraded", None, Packed(None), error=workflow.retired[name])
