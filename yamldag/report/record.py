"""Events fold into a record. The display, reports and resume all read this one account of a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from yamldag.core.errors import DIED, doubt_message
from yamldag.core.events import Event
from yamldag.core.ids import item_id
from yamldag.core.states import ENDED, RunStatus, State
from yamldag.report.effects import Effect, UnstoredList

Data = dict[str, Any]


class NodeRecord:
    """Fields that most nodes never set are class attributes, so that a large run's records stay small."""

    status: State = "pending"
    # As shown; the recipe restores the live value.
    output: Any = None
    recipe: Any = None
    error: Data | None = None
    reason: str | None = None
    reused: str | None = None
    attempts = 0
    start: float | None = None
    end: float | None = None
    # In attempts and in the delays between them.
    seconds = 0.0
    # The error kind behind each retry.
    retried: Sequence[str] = ()
    args: Any = None
    # Of a loop: how many items it has, and their [shown, recipe].
    item_count: int | None = None
    items: Any = None
    # Of an item whose list is not stored: that list, and its own digest.
    listed: tuple[UnstoredList, str] | None = None
    # Of an agent: the [shown, recipe] of each call that it chose.
    moves: Sequence[Any] = ()
    # Of an approval: what was asked.
    question: Data | None = None
    effect: Effect | None = None
    once: str | None = None
    verdicts: Sequence[Data] = ()
    # The rules whose `max_calls` its calls count for.
    counted: Sequence[str] = ()

    def __init__(
        self, node_id: str, tool: str, origin: str, needs: Sequence[str], parent: str | None, part: str
    ) -> None:
        self.id = node_id
        self.tool = tool
        self.origin = origin
        self.needs = needs
        self.parent = parent
        # What it is to its parent: one of `nodes`, `finally`, `items`, `steps` or `checks`.
        self.part = part

    @property
    def in_doubt(self) -> bool:
        return bool(self.error and self.error["in_doubt"])

    def reopened(self) -> "NodeRecord":
        """Pending again. It keeps what a resume that dies in its turn must still know."""
        fresh = NodeRecord(self.id, self.tool, self.origin, self.needs, self.parent, self.part)
        fresh.attempts, fresh.retried, fresh.verdicts = self.attempts, self.retried, self.verdicts
        return fresh


class RunRecord:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.head: Data = {}
        self.status: RunStatus = "running"
        self.error: str | None = None
        # Name to [shown, recipe].
        self.outputs: Data = {}
        self.nodes: dict[str, NodeRecord] = {}
        self.effects: dict[int, Effect] = {}
        # By the loop's site.
        self.unstored_lists: dict[str, UnstoredList] = {}
        # Nodes that ran again only because their output was not stored.
        self.refreshed: set[str] = set()
        self.notices: list[str] = []
        self.patches: list[Data] = []
        self.proposals: list[Data] = []
        self.replans = 0
        # Each call to a model: `{node, model, input, output}`.
        self.model_calls: list[Data] = []
        self.answer: str | None = None
        self.call_counts: Counter[str] = Counter()
        self.wall = 0.0
        # What counts toward the run's timeout.
        self.active = 0.0
        self.ended_count = 0
        self._calls_with_effect = 0
        for event in events:
            self.apply(event)

    def apply(self, event: Event) -> None:
        kind, node, time, data = event
        if kind == "run_resumed":
            self.note_death()
        self.wall = time
        if fold := FOLDS.get(kind):
            fold(self, node, data)

    @property
    def has_doubt(self) -> bool:
        return any(effect.state == "doubt" for effect in self.effects.values())

    @property
    def tokens(self) -> int:
        return sum(call["input"] + call["output"] for call in self.model_calls)

    def note_death(self) -> None:
        """A run that has no owner and no end has failed, and so has whatever it was in the middle of."""
        if self.status != "running":
            return
        self.status, self.error = "failed", DIED
        for node in reversed(self.nodes.values()):
            if node.status == "running":
                in_doubt = node.effect is not None or node.in_doubt
                message = doubt_message(self.head["run_id"], node.id, DIED) if node.effect else DIED
                error = {"kind": "interrupted", "message": message, "code": None, "in_doubt": in_doubt}
                self._on_ended(node.id, {"status": "failed", "error": error})
            # Its parent comes later in this order, and is in doubt with it.
            if node.in_doubt and node.parent and self.nodes[node.parent].status == "running":
                self.nodes[node.parent].error = node.error

    def _on_run_started(self, _: None, data: Data) -> None:
        self.head = data

    def _on_run_resumed(self, _: None, data: Data) -> None:
        self.status, self.error, self.outputs, self.answer = "running", None, {}, None
        for node_id, (output, recipe) in data["settled"].items():
            self._on_ended(node_id, {"status": "success", "output": output, "recipe": recipe, "reused": "--done"})
        for serial in data["released"]:
            del self.effects[serial]
        for serial in data["holding_site"]:
            self.effects[serial].holds_site = True
        for node_id in data["dropped"]:
            del self.nodes[node_id]
        for node_id in data["reset"]:
            self._reopen(self.nodes[node_id], data)
        for node in self.nodes.values():
            if node.status == "canceled" and node.effect:
                node.status = "failed"
        self.refreshed = set(data["refreshed"])
        self.call_counts.update(data["counts"])
        self._recount()

    def _reopen(self, node: NodeRecord, data: Data) -> None:
        fresh = self.nodes[node.id] = node.reopened()
        if node.id in data["begun"]:
            fresh.moves = node.moves
            fresh.start, fresh.item_count, fresh.items, fresh.counted = (
                node.start,
                node.item_count,
                node.items,
                node.counted,
            )
        if node.id in data["asked"]:
            fresh.question = node.question

    def _on_run_ended(self, _: None, data: Data) -> None:
        self.status, self.error, self.outputs, self.active = (
            data["status"],
            data["error"],
            data["outputs"],
            data["active"],
        )

    def _on_run_abandoned(self, _: None, data: Data) -> None:
        self.status, self.error = "canceled", data["error"]
        for node in self.nodes.values():
            if node.status not in ENDED:
                self._on_ended(node.id, {"status": "canceled", "reason": self.error})

    def _on_moved(self, node_id: str, data: Data) -> None:
        self.nodes[node_id].moves = [*self.nodes[node_id].moves, data["move"]]

    def _on_verdict(self, node_id: str, data: Data) -> None:
        self.nodes[node_id].verdicts = [*self.nodes[node_id].verdicts, data]

    def _on_counted(self, node_id: str, data: Data) -> None:
        self.call_counts.update(data["rules"])
        self.nodes[node_id].counted = data["rules"]

    def _on_replanning(self, _: str, data: Data) -> None:
        self.replans += 1

    def _on_tokens(self, node_id: str | None, data: Data) -> None:
        self.model_calls.append({"node": node_id, **data})

    def _on_answered(self, _: None, data: Data) -> None:
        self.answer = data["answer"]

    def _on_proposal(self, _: None, data: Data) -> None:
        self.proposals.append(data)

    def _on_patched(self, _: None, data: Data) -> None:
        self.patches.append(data)

    def _on_reopened(self, _: None, data: Data) -> None:
        reset, begun, removed = (set(data[key]) for key in ("reset", "begun", "removed"))
        gone = removed - reset
        for node in list(self.nodes.values()):
            if node.parent in begun and node.status not in ("success", "degraded", "skipped"):
                reset.add(node.id)
            is_relisted = node.part == "items" and node.parent not in begun and node.parent not in removed
            is_outdated = node.parent in reset and (node.part == "checks" or is_relisted)
            if node.id in gone or node.parent in gone or is_outdated:
                gone.add(self.nodes.pop(node.id).id)
            elif node.id in reset and node.id not in removed:
                self._reopen(node, {"begun": begun, "asked": ()})
        self._recount()

    def _recount(self) -> None:
        self.ended_count = sum(node.status in ENDED for node in self.nodes.values())

    def _on_notice(self, _: str | None, data: Data) -> None:
        self.notices.append(data["message"])

    def _on_planned(self, parent: str | None, data: Data) -> None:
        nodes, part = self.nodes, data["part"]
        for node_id, tool, origin, needs in data["nodes"]:
            if known := nodes.get(node_id):
                known.tool, known.origin, known.needs, known.part = tool, origin, needs, part
            else:
                nodes[node_id] = NodeRecord(node_id, tool, origin, needs, parent, part)

    def _on_expanded(self, node_id: str, data: Data) -> None:
        loop = self._on_started(node_id, data)
        loop.item_count, loop.items = data["count"], data.get("items", loop.items)
        for index in range(data["count"]):
            if (name := item_id(node_id, index)) not in self.nodes:
                self.nodes[name] = NodeRecord(name, loop.tool, loop.origin, (), node_id, "items")
        if unstored := data.get("unstored"):
            known = self.unstored_lists.setdefault(unstored["site"], UnstoredList())
            known.latest = unstored["digests"]
            known.seen.update(known.latest)
            for index, digest in enumerate(known.latest):
                self.nodes[item_id(node_id, index)].listed = known, digest

    def _on_started(self, node_id: str, data: Data) -> NodeRecord:
        node = self.nodes[node_id]
        # A poll's check runs again in each round.
        self.ended_count -= node.status in ENDED
        node.status = "running"
        if node.start is None:
            node.start = self.wall
        node.attempts = data.get("attempt", 1)
        if "args" in data:
            node.args = data["args"]
        if "effect" in data:
            self._calls_with_effect += 1
            node.effect = Effect(self._calls_with_effect, node_id, data["effect"], data["site"])
            node.once, node.effect.call = data.get("once"), data.get("call")
            self.effects[node.effect.serial] = node.effect
            if self.unstored_lists:
                self._trace_to_items(node, node.effect.serial)
        return node

    def _trace_to_items(self, node: NodeRecord, serial: int) -> None:
        if node.listed:
            known, digest = node.listed
            known.item_of_effect[serial] = digest
        if node.parent:
            self._trace_to_items(self.nodes[node.parent], serial)

    def _on_waiting(self, node_id: str, data: Data) -> None:
        node = self._on_started(node_id, data)
        node.status, node.question, node.start = "waiting", data, data["asked_at"]

    def _on_retrying(self, node_id: str, data: Data) -> None:
        node = self.nodes[node_id]
        node.seconds += data["delay"]
        if "poll" not in data:
            node.retried = [*node.retried, data["error"]["kind"]]
        self._forget_effect(node)

    def _on_ended(self, node_id: str, data: Data) -> None:
        node = self.nodes[node_id]
        self.ended_count += node.status not in ENDED
        node.status = data["status"]
        node.output, node.recipe, node.error = data.get("output"), data.get("recipe"), data.get("error")
        node.reason, node.reused = data.get("reason"), data.get("reused")
        node.seconds += data.get("busy", 0)
        if node.start is not None:
            node.end = self.wall
        if "once" in data:
            node.once = data["once"]
        if "serial" in data:
            node.effect = self.effects[data["serial"]]
        elif node.effect and (node.status == "success" or "delivered" in data):
            node.effect.state, node.effect.output = "done", [node.output, node.recipe]
        elif node.effect and node.in_doubt:
            node.effect.state = "doubt"
        elif node.effect:
            self._forget_effect(node)

    def _forget_effect(self, node: NodeRecord) -> None:
        """The call is known to have had none."""
        if node.effect:
            del self.effects[node.effect.serial]
            node.effect = None


FOLDS = {name.removeprefix("_on_"): fold for name, fold in vars(RunRecord).items() if name.startswith("_on_")}
