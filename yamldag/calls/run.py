"""What all the nodes of one run share."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from yamldag.calls.past import Past
from yamldag.calls.recent import Recent
from yamldag.calls.resources import Resources, Threads
from yamldag.calls.steps import Scheduler
from yamldag.core.clock import Clock
from yamldag.core.events import Event, EventKind, Listener
from yamldag.core.keeping import Memory
from yamldag.core.tool import ToolFunction
from yamldag.secrets import Store, Vault

if TYPE_CHECKING:
    from yamldag.calls.attempt import Attempt
    from yamldag.calls.frames import NodeRun
    from yamldag.calls.outcome import Outcome
    from yamldag.calls.prepare import Call
    from yamldag.compiler.model import Workflow
    from yamldag.policy.rules import Rule
    from yamldag.providers.models import Models

    # Given the failed node, a test of whether a node has started, and the way to hand over a patched workflow.
    Mend = Callable[[NodeRun, Callable[[str], bool], Callable[[Workflow], None]], Awaitable[None]]

# Gives a function to use in place of a call's tool, whose result is the node's final output; or None.
StandIn = Callable[["Call"], ToolFunction | None]


@dataclass(slots=True)
class Run:
    id: str
    clock: Clock
    scheduler: Scheduler
    vault: Vault
    store: Store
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
    memory: Memory | None = None
    past: Past | None = None
    # Why nothing more may start, in any frame: the journal can't be written.
    broken: str | None = None
    # Rule id to the calls counted for its `max_calls`.
    call_counts: Counter[str] = field(default_factory=Counter)
    # For a rule with `after`: why each ended node does not satisfy it, or None if it does.
    after_answers: dict["Rule", dict["Outcome", str | None]] = field(default_factory=dict)
    # Where models may add calls: the digest of each call that is not idempotent, and whether a model chose it.
    made: dict[str, bool] | None = None
    model_nodes: int = 0
    # Asks for a patch after a failure at the top of the run.
    mend: "Mend | None" = None
    # Makes an attempt on another machine.
    executor: Callable[["Attempt"], Awaitable[Any]] | None = None
    # While traces are on, gives TRACEPARENT and TRACESTATE for a node id.
    trace_variables: Callable[[str], Mapping[str, str]] | None = None
    recent: Recent = field(default_factory=Recent)
    threads: Threads = field(default_factory=Threads)
    resources: Resources = field(default_factory=Resources)

    def emit(self, kind: EventKind, node: str | None, data: dict[str, Any]) -> None:
        # Half the cost of calling the class, twice for every node.
        event = tuple.__new__(Event, (kind, node, self.clock.now(), data))
        for listener in self.listeners:
            listener(event)
