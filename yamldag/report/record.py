"""Events fold into a record. The display, reports and resume all read this one account of a run."""

from collections.abc import Iterable, Sequence
from typing import Any

from yamldag.core.events import Event
from yamldag.core.ids import item_id
from yamldag.core.states import ENDED, RunStatus, State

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
    # Seconds in attempts and in the delays between them.
    seconds = 0.0
    retries = 0
    args: Any = None

    def __init__(
        self, node_id: str, tool: str, origin: str, needs: Sequence[str], parent: str | None, part: str
    ) -> None:
        self.id = node_id
        self.tool = tool
        self.origin = origin
        self.needs = needs
        self.parent = parent
        # What it is to its parent: one of `nodes`, `finally`, `items` or `checks`.
        self.part = part

    @property
    def in_doubt(self) -> bool:
        return bool(self.error and self.error["in_doubt"])


class RunRecord:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.head: Data = {}
        self.status: RunStatus = "running"
        self.error: str | None = None
        # Name to [shown, recipe].
        self.outputs: Data = {}
        self.nodes: dict[str, NodeRecord] = {}
        self.notices: list[str] = []
        self.wall = 0.0
        self.ended_count = 0
        self._folds = {name.removeprefix("_on_"): getattr(self, name) for name in vars(RunRecord) if name[:4] == "_on_"}
        for event in events:
            self.apply(event)

    def apply(self, event: Event) -> None:
        kind, node, self.wall, data = event
        if fold := self._folds.get(kind):
            fold(node, data)

    def _on_run_started(self, _: None, data: Data) -> None:
        self.head = data

    def _on_run_ended(self, _: None, data: Data) -> None:
        self.status, self.error, self.outputs = data["status"], data["error"], data["outputs"]

    def _on_notice(self, _: str | None, data: Data) -> None:
        self.notices.append(data["message"])

    def _on_planned(self, parent: str | None, data: Data) -> None:
        nodes, part = self.nodes, data["part"]
        for node_id, tool, origin, needs in data["nodes"]:
            nodes[node_id] = NodeRecord(node_id, tool, origin, needs, parent, part)

    def _on_expanded(self, node_id: str, data: Data) -> None:
        loop = self._on_started(node_id, data)
        for index in range(data["count"]):
            name = item_id(node_id, index)
            self.nodes[name] = NodeRecord(name, loop.tool, loop.origin, (), node_id, "items")

    def _on_started(self, node_id: str, data: Data) -> NodeRecord:
        node = self.nodes[node_id]
        node.status = "running"
        if node.start is None:
            node.start = self.wall
        node.attempts = data.get("attempt", 1)
        if "args" in data:
            node.args = data["args"]
        return node

    def _on_retrying(self, node_id: str, data: Data) -> None:
        node = self.nodes[node_id]
        node.seconds += data["delay"]
        node.retries += "poll" not in data

    def _on_ended(self, node_id: str, data: Data) -> None:
        node = self.nodes[node_id]
        self.ended_count += node.status not in ENDED
        node.status = data["status"]
        node.output = data.get("output")
        node.seconds += data.get("busy", 0)
        if node.start is not None:
            node.end = self.wall
        node.recipe, node.error = data.get("recipe"), data.get("error")
        node.reason, node.reused = data.get("reason"), data.get("reused")
