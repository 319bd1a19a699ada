"""What all the nodes of one run share."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from yamldag.core.errors import CallError
from yamldag.core.tool import ToolFunction
from yamldag.core.values import Memo
from yamldag.record.events import FREE_TEXT, MASKED, RUN_STARTED, Event, Listener, Message
from yamldag.record.fold import RunRecord
from yamldag.record.interface import StateStore, TryLock
from yamldag.runtime.replay.replay import Replay
from yamldag.runtime.resources import Resources, Threads
from yamldag.runtime.tasks import Scheduler, Signals
from yamldag.secrets import Store, Vault

if TYPE_CHECKING:
    from yamldag.providers.models import Models
    from yamldag.runtime.call.attempt import Attempt
    from yamldag.runtime.call.prepare import Call
    from yamldag.runtime.node_run import NodeRun
    from yamldag.runtime.outcome import Outcome
    from yamldag.workflow.model import CompiledWorkflow, Rule

    # Given the failed node, a test of whether a node has started, and the way to hand over a patched workflow.
    Replan = Callable[[NodeRun, Callable[[str], bool], Callable[[CompiledWorkflow], None]], Awaitable[None]]

# Gives a function to use in place of a call's tool, whose result is the node's final output; or None.
StandIn = Callable[["Call"], ToolFunction | None]


class Clock:
    """The time of a run. It follows the event loop's clock, so that a test can make it virtual."""

    __slots__ = ("_loop_time", "started", "zero")

    def __init__(self, loop_time: Callable[[], float], started: datetime, elapsed: float = 0.0) -> None:
        """`elapsed` is how long ago a resumed run started."""
        self._loop_time = loop_time
        self.started = started
        self.zero = loop_time() - elapsed

    def now(self) -> float:
        """Seconds from the run's start."""
        return self._loop_time() - self.zero

    def wall(self) -> datetime:
        return self.started + timedelta(seconds=self.now())


@dataclass(slots=True)
class Run:
    id: str
    clock: Clock
    scheduler: Scheduler
    signals: Signals
    vault: Vault
    store: Store
    record: RunRecord
    replay: Replay
    try_lock: TryLock
    # `run`, `secrets` and the caller's `env`: the names that tools and rules see.
    names: Mapping[str, Any]
    listeners: list[Listener]
    # Made at the first use.
    models: Callable[[], "Models"]
    # Whether anyone keeps each call's arguments.
    keeps_args: bool = False
    only: Collection[str] | None = None
    stand_in: StandIn | None = None
    # Node id to its usual duration in earlier runs.
    history: Mapping[str, float] = field(default_factory=dict)
    # None without a journal.
    state_store: StateStore | None = None
    # The tokens of the `once` keys that its calls have in flight.
    tokens: set[str] = field(default_factory=set)
    # The identities of the workflows whose `overlap` lock this run has.
    locked: set[str] = field(default_factory=set)
    # Whether some value is so large that expressions on it are evaluated in a thread.
    has_large_value: bool = False
    is_test: bool = False
    # Why nothing more may start, in any frame: the journal can't be written.
    broken: str | None = None
    # Rule id to the calls counted for its `max_calls`.
    call_counts: Counter[str] = field(default_factory=Counter)
    # For a rule with `after`: why each ended node does not satisfy it, or None if it does.
    after_answers: dict["Rule", dict["Outcome", str | None]] = field(default_factory=dict)
    # Where models may add calls: the tool and digest of each call that is not idempotent, and whether a model chose it.
    made: dict[tuple[str, str], bool] | None = None
    model_nodes: int = 0
    # Asks for a patch after a failure at the top of the run.
    replan: "Replan | None" = None
    # Makes an attempt on another machine.
    executor: Callable[["Attempt"], Awaitable[Any]] | None = None
    # While traces are on, gives TRACEPARENT and TRACESTATE for a node id.
    trace_variables: Callable[[str], Mapping[str, str]] | None = None
    memo: Memo = field(default_factory=Memo)
    threads: Threads = field(default_factory=Threads)
    resources: Resources = field(default_factory=Resources)

    def emit(self, node: str | None, message: Message, vault: Vault | None = None) -> None:
        """All that a run shows or stores passes here. `vault` is the node's own, if it has one."""
        kind, data = message
        if self.vault.is_active:
            if self.record.status == "running" and kind != RUN_STARTED:
                self._save_masks()
            kind, data = masked(message, vault or self.vault)
        # Half the cost of calling the class, twice for every node.
        event = tuple.__new__(Event, (kind, node, self.clock.now(), data))
        for listener in self.listeners:
            listener(event)

    def _save_masks(self) -> None:
        if texts := self.vault.unsaved:
            self.vault.unsaved = {}
            if self.state_store:
                with suppress(CallError, OSError):  # Whatever they came from fails for the same cause.
                    self.emit(None, MASKED({"texts": self.store.pack(dict(texts), sensitive=True)}))


def masked(message: Message, vault: Vault) -> Message:
    kind, data = message
    fields = [key for key in FREE_TEXT.get(kind, ()) if key in data]
    return (kind, {**data, **{key: vault.mask_value(data[key]) for key in fields}}) if fields else message
