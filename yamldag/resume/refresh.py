"""A sensitive output is never stored, so a node that has yet to read one needs its node to run again."""

from collections.abc import Callable, Iterable, Iterator

from yamldag.compiler.model import Mention, Node, Workflow
from yamldag.compiler.sections import awaited_by
from yamldag.core.ids import child_prefix
from yamldag.report.record import NodeRecord
from yamldag.resume.plan import Plan, output_is_lost


class Refresh:
    def __init__(self, plan: Plan, why_lost: Callable[[NodeRecord], str | None]) -> None:
        self._plan = plan
        self._why_lost = why_lost
        self.ids: set[str] = set()

    def workflow(self, workflow: Workflow, caller: str | None) -> None:
        """Last nodes first, since a node that runs again has needs of its own."""
        prefix = child_prefix(caller) if caller else ""
        # The run's own outputs are only shown, masked; a child's are data for its caller.
        needed = (
            {name for output in workflow.outputs.values() for name in _outputs_read(output.mentions)}
            if caller
            else set()
        )
        for section in (workflow.final, workflow.main):
            for name in reversed(section.graph.order):
                node, record = section.nodes[name], self._plan.record.nodes.get(prefix + name)
                if record:
                    self._visit(node, record, name in needed)
                if prefix + name not in self._plan.kept:
                    needed.update(_outputs_read(node.mentions), awaited_by(node))

    def guard_edited_readers(self) -> None:
        """After an edit a call is known by its arguments alone, and a fresh token would make it pass for a new one."""
        plan, nodes = self._plan, self._plan.record.nodes
        fetched_again = {
            node.id
            for node in nodes.values()
            if node.id not in plan.kept and (node.id in plan.record.refreshed or output_is_lost(node))
        }
        for reader in nodes.values():
            read = fetched_again.intersection(reader.needs) if reader.id not in plan.rerun else None
            if read and any(map(self._is_known_by_arguments_alone, plan.subtree(reader))):
                why = f"is edited or gone, and reads the sensitive output of {min(read)}, which may now differ"
                plan.obstacles.setdefault(reader.id, why)

    def _is_known_by_arguments_alone(self, record: NodeRecord) -> bool:
        plan, effect = self._plan, record.effect
        if effect is None or record.id in plan.kept or record.id in plan.rerun:
            return False
        return effect.serial not in plan.released and effect.serial not in plan.holding_site

    def _visit(self, node: Node, record: NodeRecord, needed: bool) -> None:
        plan = self._plan
        children = [each for each in plan.below.get(record.id, ()) if each.part != "checks"]
        if record.id in plan.kept:
            if not (needed and (why := self._why_lost(record))):
                return
            plan.kept.difference_update(
                [record.id], (each.id for each in plan.below.get(record.id, ()) if each.part == "checks")
            )
            self.ids.add(record.id)
            if record.effect:
                plan.obstacles[record.id] = f"has an output that a later node needs, but {why}"
            if children:
                plan.begun.add(record.id)
        if record.id not in plan.begun:
            return
        if node.loop and record.part != "items":
            for item in children:
                self._visit(node, item, needed)
        elif node.child:
            self.workflow(node.child, record.id)


def _outputs_read(mentions: Iterable[Mention]) -> Iterator[str]:
    return (str(read.path[0]) for read, _, _ in mentions if read.path[1:2] not in (("status",), ("error",)))
