"""The strands of a run: a frame is one pass over one graph, and a node run is a node, an item or a check in it."""

import hashlib
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from yamldag.core.errors import CallError
from yamldag.core.ids import check_id, child_prefix
from yamldag.core.tool import ToolFunction
from yamldag.core.values import RunScope, Scope, time_of
from yamldag.language.expressions import Read
from yamldag.record import events
from yamldag.record.events import Failure
from yamldag.runtime.outcome import Outcome, Stopped
from yamldag.runtime.run import Run
from yamldag.runtime.tasks import Task
from yamldag.secrets import Vault
from yamldag.secrets.vault import CREDENTIAL
from yamldag.workflow.model import CompiledWorkflow, Node, Reference, Section
from yamldag.workflow.rules import Rule
from yamldag.workflow.sensitivity import Exposure, Provenance, Tracker

if TYPE_CHECKING:
    from yamldag.runtime.call.prepare import Call


# Errors of these kinds come before a tool has given anything.
KINDS_WITHOUT_OUTPUT = ("args", "reference", "policy", "conflict")


class Inner(RunScope):
    """A scope that adds a few names to another, at no cost for that one's size."""

    __slots__ = ("outer",)

    def __init__(self, outer: Scope, **names: Any) -> None:
        self.update(names)
        self.time = time_of(outer)
        self.outer = outer

    def __missing__(self, name: str) -> Any:
        return self.outer[name]


class Frame(Task):
    # Of `finally`: how the nodes before it ended.
    earlier: Mapping[str, Outcome] = {}
    # At the top of a run that may be replanned: holds a failed node while a patch is asked for.
    replan: Callable[["NodeRun"], Awaitable[None]] | None = None

    def __init__(
        self,
        parent: Task,
        run: Run,
        workflow: CompiledWorkflow,
        section: Section,
        scope: dict[str, Any],
        variables: Mapping[str, str],
        vault: Vault,
    ) -> None:
        self.caller = parent if isinstance(parent, NodeRun) else None
        super().__init__(parent, self.caller.tail if self.caller else 0.0, parent.pool)
        self.prefix = child_prefix(self.caller.id) if self.caller else ""
        # The prefix without the positions of items, which is how durations are remembered.
        self.family: str = child_prefix(self.caller.frame.family + self.caller.node.id) if self.caller else ""
        self.run = run
        self.workflow = workflow
        self.section = section
        self.scope = scope
        # What the `env` of this workflow and of its callers add to the environment.
        self.variables = variables
        # Masks what is sensitive in its inputs and its `env`.
        self.vault = vault
        self.outcomes: dict[str, Outcome] = {}
        # Why no further node or item starts.
        self.stopped: str | None = None

    def origin_of(self, read: Read) -> Provenance:
        name = str(read.path[0])
        if not (outcome := self.outcomes.get(name) or self.earlier.get(name)):
            return Provenance([self.vault])
        if read.path[1:2] in (("status",), ("error",)):
            return Provenance()
        if outcome.has_sensitive_items and read.path[1:2] != ("output",):
            return Provenance([outcome.vault or self.run.vault], is_whole=True)
        node = self.section.nodes.get(name) or self.workflow.main.nodes.get(name)
        label = CREDENTIAL if node and node.refresh else None
        return Provenance([outcome.vault] if outcome.vault else (), outcome.is_sensitive, label)

    def stop(self, mode: str, cause: str) -> None:
        """Apply `stop` or `fail_fast`."""
        self.stopped = self.stopped or cause
        if mode == "fail_fast":
            self.run.scheduler.cancel(self, self.stopped)


class NodeRun(Task):
    # Class attributes, since most node runs never set them.
    index: int | None = None
    has_had_its_turn = False
    is_check = False
    is_step = False
    # Whether its checks are in the record.
    is_checked = False
    # Its failure, while a planner considers it; and whether a patch has put another in its place.
    held: Outcome | None = None
    is_replaced = False
    cache_key: str | None = None
    # Of a check: the call that it judges.
    guarded: "Call | None" = None
    # Of an agent's turn: what is called in place of its tool.
    stand_in: ToolFunction | None = None
    # Of an item: where its list came from.
    item_origin = Provenance()
    # Added to its `ended` event.
    end_facts: events.Ended = {}  # noqa: RUF012
    result: Outcome

    def __init__(self, parent: Task, frame: Frame, node: Node, node_id: str, rank: float, tail: float) -> None:
        super().__init__(parent, rank, node.pool or frame.pool)
        self.frame = frame
        self.run: Run = frame.run
        self.node: Node = node
        self.id: str = node_id
        # The longest path after it.
        self.tail: float = tail
        self.scope: Scope = frame.scope
        self.record = self.run.record.nodes[node_id]
        self.vault: Vault = self.run.vault
        # Marked `sensitive`, or inside a workflow node that is: its output is masked wherever it turns up.
        self.is_secret: bool = node.secret or bool(frame.caller and frame.caller.is_secret)
        # Whether it restates something sensitive.
        self.is_derived = node.sensitive
        self.attempts = self.record.attempts
        # Seconds spent in attempts.
        self.busy = 0.0

    def become_check(self, guarded: "Call", scope: Scope) -> None:
        """Nothing of the guarded workflow reaches a check: not its names, its env or its pool."""
        self.is_check, self.scope, self.pool = True, scope, self.node.pool
        self.guarded, self.is_in_turn = guarded, guarded.node_run.is_in_turn

    @property
    def variables(self) -> Mapping[str, str]:
        return {} if self.is_check else self.frame.variables

    @property
    def key(self) -> str:
        return digest(self.run.id, self.record.site)

    @property
    def is_sensitive(self) -> bool:
        """Whether it shows nothing of its output, logs and errors."""
        return self.is_secret or self.is_derived

    def emit(self, message: events.Message) -> None:
        self.run.emit(self.id, message, self.vault)

    def track(self, references: Iterable[Reference], scope: Scope) -> Exposure:
        """Mask whatever these references pass to it that is sensitive."""
        if not self.run.vault.is_active:
            return Exposure.NONE
        tracker = Tracker(self.vault, self.origin_of, self.run.memo)
        exposure = tracker.track(references, scope)
        self.vault = tracker.vault
        return exposure

    def track_key(self, key: str, scope: Scope) -> Exposure:
        """The same, for the references under one key of the node."""
        return self.track((each for each in self.node.references if self.node.key_path(each)[0] == key), scope)

    def conceal_joined(self, value: Any, references: Sequence[Reference], scope: Scope) -> None:
        tracker = Tracker(self.vault, self.origin_of, self.run.memo)
        tracker.conceal_joined(value, references, scope, dict(self.node.entry.source))

    def origin_of(self, read: Read) -> Provenance:
        root = read.path[0]
        if root == "item":
            return self.item_origin
        if root == "target" and self.guarded:
            return Provenance([self.guarded.node_run.vault])
        if root in ("this", "params", "env", "target") and root not in self.frame.outcomes:
            return Provenance(list(dict.fromkeys([self.vault, self.frame.vault])))
        return self.frame.origin_of(read)

    def raise_if_stopped(self) -> None:
        """After a wait that came before its work began."""
        if (cause := self.frame.stopped or self.run.broken) and not (self.is_step or self.record.is_begun):
            raise Stopped(cause)

    def lineage(self) -> Iterator["NodeRun"]:
        """It, and the loops and workflow nodes around it."""
        task: Task | None = self
        while task:
            if isinstance(task, NodeRun):
                yield task
            task = task.parent

    def failure(self, error: CallError, in_doubt: bool = False) -> Failure:
        """Other nodes read it too, so it is masked here."""
        if error.kind == "output":
            self.hide_details(error)
        return {"kind": error.kind, "message": self.vault.mask(error.message), "code": error.code, "in_doubt": in_doubt}

    def hide_details(self, error: CallError) -> None:
        """A sensitive node's error may quote its output or its response, so only the encrypted log has it."""
        # A template's `reference` error may quote whatever it has computed.
        is_early = error.kind in KINDS_WITHOUT_OUTPUT and not (self.is_derived and error.kind == "reference")
        if not self.is_sensitive or is_early or error.is_hidden or self.run.is_test:
            return
        self.log_hidden("error", error.message.splitlines())
        summary = {"exit": "exit code", "output": "its output was refused"}.get(error.kind, f"{error.kind} error")
        reveal = (
            f"; `yamldag logs {self.run.id} {shlex.quote(self.id)} --reveal` shows them" if self.run.state_store else ""
        )
        code = "" if error.code is None else f" {error.code}"
        error.message, error.is_hidden = (
            f"{summary}{code}. The node is sensitive, so the details are hidden{reveal}",
            True,
        )

    def log_hidden(self, stream: str, lines: list[str]) -> None:
        if self.run.state_store:
            with suppress(CallError, OSError):
                hidden = self.run.store.pack(lines, sensitive=True)
                self.emit(events.LOG({"attempt": self.attempts, "stream": stream, "lines": [], "hidden": hidden}))


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


# A node's end goes into the record.


def conclude(node_run: NodeRun, outcome: Outcome) -> Outcome:
    if node_run.node.guards and not node_run.is_checked:
        rules = [guard.rule for guard in node_run.node.guards if guard.rule.check]
        announce_checks(node_run, rules)
        skip_checks(node_run, rules, f"{node_run.id} makes no call")
    data: events.Ended = {"status": outcome.status}
    if outcome.packed:
        data["output"], recipe = outcome.packed
        if recipe is not None:
            data["recipe"] = recipe
    if outcome.error:
        data["error"] = outcome.error
    if outcome.reason:
        data["reason"] = outcome.reason
    if outcome.reused:
        data["reused"] = outcome.reused
    if node_run.busy:
        data["busy"] = node_run.busy
    if node_run.end_facts:
        data.update(node_run.end_facts)
    node_run.emit(events.ENDED(data))
    return outcome


def announce_checks(node_run: NodeRun, rules: list[Rule]) -> None:
    node_run.is_checked = True
    approvals = [check_id(node_run.id, rule.label) for rule in rules if rule.asks_a_person]
    nodes = [
        (check_id(node_run.id, rule.label), rule.check.tool, f"rule:{rule.id}", [] if rule.asks_a_person else approvals)
        for rule in rules
        if rule.check
    ]
    if nodes:
        node_run.emit(events.PLANNED({"part": "checks", "nodes": nodes}))


def skip_checks(node_run: NodeRun, rules: Iterable[Rule], reason: str) -> None:
    for rule in rules:
        node_run.run.emit(check_id(node_run.id, rule.label), events.ENDED({"status": "skipped", "reason": reason}))
