"""Makes sure that the nodes which are still to run can read what they need."""

from collections.abc import Collection, Iterable, Iterator

from yamldag.core.ids import child_prefix
from yamldag.core.states import GOOD
from yamldag.record.events import Stored
from yamldag.record.fold import NodeRecord
from yamldag.runtime.replay.plan import Plan
from yamldag.secrets import Lost, MissingKey, Packed, Store
from yamldag.workflow.model import Mention, Node, Workflow
from yamldag.workflow.sections import awaited_by
from yamldag.workflow.sensitivity import NOT_THE_OUTPUT


class Needs:
    """A credential is fetched again. So is an output that was never stored, where that is harmless."""

    def __init__(self, plan: Plan, store: Store, settled: Collection[str]) -> None:
        self._settled = settled
        self._plan = plan
        self._store = store
        # The nodes whose output is needed and can't be had, each with the reason.
        self.missing: dict[str, str] = {}
        # A person who has said yes may have seen the very data that is lost.
        self._has_approval = any(
            node.question and node.status == "success" and node.part != "checks" for node in plan.record.nodes.values()
        )

    def check(self, workflow: Workflow, caller: str | None) -> None:
        """Last nodes first, since a node that runs again has needs of its own."""
        prefix = child_prefix(caller) if caller else ""
        # The run's own outputs are only shown; a child's are data for its caller.
        mentions = (each for output in workflow.outputs.values() for each in output.mentions) if caller else ()
        needed = set(_outputs_read(mentions))
        for section in (workflow.final, workflow.main):
            for name in reversed(section.graph.order):
                node, record = section.nodes[name], self._plan.record.nodes.get(prefix + name)
                if record:
                    self._visit(node, record, name in needed)
                if prefix + name not in self._plan.kept:
                    needed.update(_outputs_read(node.mentions), awaited_by(node))

    def _visit(self, node: Node, record: NodeRecord, is_needed: bool) -> None:
        plan = self._plan
        parts = [each for each in plan.below.get(record.id, ()) if each.part != "checks"]
        if record.id in plan.kept:
            is_needed = is_needed and record.status in GOOD and record.id not in self._settled
            if not (is_needed and self._must_run(node, record, bool(parts))):
                return
            plan.kept -= {record.id, *(each.id for each in plan.below.get(record.id, ()) if each.part == "checks")}
            plan.nodes[record.id] = node
            if parts:
                plan.begun.add(record.id)
        if any(each.effect for each in plan.subtree(record) if each.id in plan.kept):
            self._require_place(record)
        if node.loop and record.part != "items":
            for item in parts:
                self._visit(node, item, is_needed)
        elif node.child and parts:
            self.check(node.child, record.id)

    def _must_run(self, node: Node, record: NodeRecord, has_parts: bool) -> bool:
        if node.holds_credential and not (record.effect or node.has_once):
            return True
        if not (problem := self._problem((record.output, record.recipe))):
            return False
        is_harmless = has_parts or node.base.callee.tool.restates or not (record.effect or self._has_approval)
        if isinstance(problem, MissingKey) or not is_harmless or record.reused == "once":
            self.missing[record.id] = f"its output is needed, but {problem}"
            return False
        return True

    def _require_place(self, record: NodeRecord) -> None:
        """A loop knows which items have acted by its earlier lists, and an agent its steps by its moves."""
        lists = self._plan.record.lists.get(record.site, ())
        stored = [*(each["items"] for each in lists if "items" in each and "digests" not in each), *record.moves]
        if problem := next(filter(None, map(self._problem, stored)), None):
            self.missing[record.id] = f"the record of what it has done is needed, but {problem}"

    def _problem(self, stored: Stored) -> Lost | None:
        try:
            self._store.unpack(Packed(*stored))
        except Lost as problem:
            return problem
        return None


def _outputs_read(mentions: Iterable[Mention]) -> Iterator[str]:
    return (str(read.path[0]) for read, _, _ in mentions if read.path[1:2] not in NOT_THE_OUTPUT)
