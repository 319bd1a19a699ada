"""Sorts the nodes of a stored run into those that stand and those that run again."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from enum import IntEnum

from yamldag.compiler.model import Node, Section, Workflow
from yamldag.core.ids import child_prefix
from yamldag.core.states import BAD, ENDED, GOOD
from yamldag.report.record import NodeRecord, RunRecord
from yamldag.resume.changes import meaning
from yamldag.secrets import Packed


class Move(IntEnum):
    """What becomes of a node, as far as its dependants care. A higher one outweighs a lower."""

    STANDS = 0
    STAYS_BAD = 1
    # It has yet to run, so nothing has acted on its result.
    BEGINS = 2
    # A person settled it. Its dependants are judged again, but none that has acted is disturbed.
    SETTLED = 3
    AGAIN = 4


def output_is_lost(record: NodeRecord) -> bool:
    return not Packed(record.output, record.recipe).restorable


class Plan:
    def __init__(self, record: RunRecord, rerun: Collection[str], done: Collection[str], keep_failures: bool) -> None:
        self.record = record
        self.rerun = rerun
        self.done = done
        self._keep_failures = keep_failures
        self.below: dict[str | None, list[NodeRecord]] = defaultdict(list)
        for node in record.nodes.values():
            self.below[node.parent].append(node)
        self.kept: set[str] = set()
        # Loops and child workflows that go on from their recorded children.
        self.begun: set[str] = set()
        # The recorded ids that the workflow still has.
        self.seen: set[str] = set()
        self.named = set(rerun)
        self.edited: set[str] = set()
        # Nodes whose earlier answer, if they had one, no longer holds.
        self.disturbed: set[str] = set()
        self.released: set[int] = set()
        self.holding_site: set[int] = set()
        # The calls that were made before a rule's `max_calls` came into force.
        self.uncounted: Counter[str] = Counter()
        # Nodes that have acted and would have to run again, each with the reason.
        self.obstacles: dict[str, str] = {}

    def subtree(self, top: NodeRecord) -> Iterator[NodeRecord]:
        pending = [top]
        while pending:
            node = pending.pop()
            yield node
            pending += self.below.get(node.id, ())

    def sort_workflow(self, new: Workflow, old: Workflow | None, caller: str | None, named: bool = False) -> Move:
        """`old` is the stored workflow, when it is being replaced by an edited one."""
        if not caller:
            for name in new.retired.keys() & self.record.nodes.keys():
                self._keep(self.record.nodes[name], Move.STANDS)
        move = self._sort_section(new.main, new, old, caller, named)
        if move < Move.BEGINS:
            move = max(move, self._sort_section(new.final, new, old, caller, named))
        else:
            for record in self.below.get(caller, ()):
                if record.part == "finally":
                    self._start_anew(record)
        return Move.AGAIN if old and caller and new.source.get("outputs") != old.source.get("outputs") else move

    def _start_anew(self, top: NodeRecord) -> None:
        """`finally` starts each time that `nodes` has ended. Only a doubt holds one of its calls back."""
        for record in self.subtree(top):
            self.disturbed.add(record.id)
            if (
                record.effect
                and record.id not in self.done
                and (record.effect.state == "done" or record.id in self.rerun)
            ):
                self.released.add(record.effect.serial)

    def _sort_section(
        self, section: Section, new: Workflow, old: Workflow | None, caller: str | None, named: bool
    ) -> Move:
        prefix = child_prefix(caller) if caller else ""
        old_nodes = old.nodes if old else {}
        moves: dict[str, Move] = {}
        for name in section.graph.order:
            node, before, record = section.nodes[name], old_nodes.get(name), self.record.nodes.get(prefix + name)
            degraded = record is not None and record.status == "degraded"
            if old and not (before and meaning(before, old, degraded) == meaning(node, new, degraded)):
                self.edited.add(prefix + name)
            upstream = [moves[each] for each in node.needs]
            pull = max(upstream, default=Move.STANDS)
            if record is None:
                moves[name] = Move.BEGINS
            elif Move.STAYS_BAD in upstream and self._would_be_canceled_again(node, record):
                self.seen.add(record.id)
                moves[name] = Move.STAYS_BAD
            else:
                moves[name] = self._sort(node, before, record, pull, named)
                if moves[name] == Move.AGAIN and self._only_refreshes(record, section.graph.successors[name], prefix):
                    moves[name] = Move.BEGINS
        return max(moves.values(), default=Move.STANDS)

    def _has_parts(self, record: NodeRecord) -> bool:
        """Whether it has begun as a loop or a child workflow."""
        return any(child.part != "checks" for child in self.below.get(record.id, ()))

    def _would_be_canceled_again(self, node: Node, record: NodeRecord) -> bool:
        untouched = record.status == "canceled" and record.start is None and not self._has_parts(record)
        return untouched and node.join in ("all_succeeded", "none_failed")

    def _only_refreshes(self, record: NodeRecord, successors: list[str], prefix: str) -> bool:
        """Running a node again for an output that was never stored does not undo what others did with it."""
        if record.id in self.record.refreshed and record.status not in GOOD:
            return True
        lost = record.status == "success" and record.id in self.rerun and output_is_lost(record)
        following = [self.record.nodes.get(prefix + name) for name in successors]
        return lost and self.record.status != "succeeded" and record.id not in self.edited and bool(following)

    def _sort(self, node: Node, old: Node | None, record: NodeRecord, pull: Move, named_above: bool) -> Move:
        self.seen.add(record.id)
        if (record.status == "success" or record.effect) and record.attempts and record.item_count is None:
            limited = {guard.rule.id for guard in node.guards if guard.rule.max_calls is not None}
            self.uncounted.update(limited - self.record.call_counts.keys())
        named = record.id in self.rerun or (named_above and (record.in_doubt or record.status == "degraded"))
        if named:
            self.named.add(record.id)
        if pull > Move.BEGINS or record.id in self.edited or record.id in self.rerun:
            self.disturbed.add(record.id)
        if self._has_parts(record):
            return self._sort_composite(node, old, record, pull, named)
        return self._sort_call(record, pull, named)

    def _sort_call(self, record: NodeRecord, pull: Move, named: bool) -> Move:
        effect = record.effect
        if record.id in self.done:
            return self._keep(record, Move.SETTLED)
        if named:
            self.released.update([effect.serial] if effect else ())
            return Move.AGAIN
        if effect and effect.state == "doubt":
            return self._keep(record, Move.STAYS_BAD if record.status in BAD else Move.STANDS)
        if record.status not in ENDED:
            return Move.BEGINS
        if record.status in BAD:
            return self._keep(record, Move.STAYS_BAD) if self._keep_failures else Move.AGAIN
        if effect and pull == Move.AGAIN:
            self.obstacles[record.id] = "depends on a node that runs again"
        if record.id in self.edited or pull == Move.AGAIN:
            return Move.AGAIN
        return Move.SETTLED if pull == Move.SETTLED and not effect else self._keep(record, Move.STANDS)

    def _sort_composite(self, node: Node, old: Node | None, record: NodeRecord, pull: Move, named: bool) -> Move:
        has_acted = any(each.effect for each in self.subtree(record))
        chosen = [record.items] if record.items else record.moves
        place_is_lost = record.status not in GOOD and not all(Packed(*each).restorable for each in chosen)
        if (
            pull == Move.AGAIN
            or record.id in self.edited
            or (named and record.status == "success")
            or (pull == Move.SETTLED and not has_acted)
            or place_is_lost
        ):
            self.start_over(record, pulled=pull == Move.AGAIN)
            return Move.AGAIN
        if node.loop and record.part != "items":
            items = [each for each in self.below[record.id] if each.part == "items"]
            move = max(self._sort(node, old, item, Move.STANDS, named) for item in items)
        elif node.steps:
            move = self._sort_steps(node, record, named)
        else:
            assert node.child
            move = self.sort_workflow(node.child, old.child if old else None, record.id, named)
        if move == Move.STANDS and record.status in GOOD:
            return self._keep(record, move)
        self.begun.add(record.id)
        if move in (Move.STANDS, Move.BEGINS):
            return Move.AGAIN if record.status in ENDED else Move.BEGINS
        return move

    def _sort_steps(self, agent: Node, record: NodeRecord, named: bool) -> Move:
        """The model has acted on every step but the last, so those stand, even the failed ones."""
        *earlier, last = (each for each in self.below[record.id] if each.part == "steps")
        for step in earlier:
            self._keep(step, Move.STANDS)
        was_seen = last.status in ENDED and record.status in GOOD
        if was_seen or last.tool not in agent.steps:
            return self._keep(last, Move.STANDS)
        return self._sort(agent.steps[last.tool], None, last, Move.STANDS, named)

    def start_over(self, top: NodeRecord, pulled: bool) -> None:
        """Its children are forgotten, but not their side effects: each is released, guarded, or in the way."""
        named = top.id in self.named
        for record in self.subtree(top):
            self.disturbed.add(record.id)
            if not (effect := record.effect):
                continue
            all_again = named and (pulled or top.status == "success")
            if record.id not in self.done and (record.id in self.rerun or all_again or (named and record.in_doubt)):
                self.released.add(effect.serial)
            elif pulled and record.id not in self.done:
                self.obstacles[top.id] = "depends on a node that runs again"
            elif top.status != "success":
                self.holding_site.add(effect.serial)

    def _keep(self, record: NodeRecord, move: Move) -> Move:
        self.kept.update(each.id for each in self.subtree(record))
        return move
