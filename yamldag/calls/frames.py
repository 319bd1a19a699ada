"""The strands of a run: a frame is one pass over one graph, and a node run is a node, an item or a check in it."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from yamldag.calls.outcome import Failure, Outcome
from yamldag.calls.run import Run
from yamldag.calls.steps import Strand
from yamldag.compiler.model import Node, Section, Workflow
from yamldag.core.errors import CallError
from yamldag.core.ids import child_prefix
from yamldag.core.values import Scope


class Inner(dict[str, Any]):
    """A scope that adds a few names to another, at no cost for that one's size."""

    __slots__ = ("outer",)

    def __init__(self, outer: Scope, **names: Any) -> None:
        super().__init__(names)
        self.outer = outer

    def __missing__(self, name: str) -> Any:
        return self.outer[name]


class Frame(Strand):
    # Of `finally`: how the nodes before it ended.
    earlier: Mapping[str, Outcome] = {}
    # At the top of a run that may be replanned: holds a failed node while a patch is asked for.
    mend: Callable[["NodeRun"], Awaitable[None]] | None = None

    def __init__(
        self,
        parent: Strand,
        run: Run,
        workflow: Workflow,
        section: Section,
        scope: dict[str, Any],
        variables: Mapping[str, str],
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
        self.outcomes: dict[str, Outcome] = {}
        # Why no further node or item starts.
        self.stopped: str | None = None

    def strike(self, mode: str, cause: str) -> None:
        """Apply `stop` or `fail_fast`."""
        self.stopped = self.stopped or cause
        if mode == "fail_fast":
            self.run.scheduler.halt(self, self.stopped)


class NodeRun(Strand):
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
    # Added to its `ended` event.
    marks: Mapping[str, Any] | None = None
    result: Outcome

    def __init__(self, parent: Strand, frame: Frame, node: Node, node_id: str, rank: float, tail: float) -> None:
        super().__init__(parent, rank, node.pool or frame.pool)
        self.frame = frame
        self.run: Run = frame.run
        self.node: Node = node
        self.id: str = node_id
        # The longest path after it.
        self.tail: float = tail
        self.scope: Scope = frame.scope
        # All that happens inside a sensitive workflow node is sensitive.
        self.is_secret: bool = node.secret or bool(frame.caller and frame.caller.is_secret)
        self.attempts = self.run.past.attempts.get(node_id, 0) if self.run.past else 0
        # Seconds spent in attempts.
        self.busy = 0.0

    def become_check(self, scope: Scope) -> None:
        """Nothing of the guarded workflow reaches a check: not its names, its env or its pool."""
        self.is_check, self.scope, self.pool = True, scope, self.node.pool

    @property
    def variables(self) -> Mapping[str, str]:
        return {} if self.is_check else self.frame.variables

    @property
    def key(self) -> str:
        return digest(self.run.id, self.id)

    @property
    def is_call(self) -> bool:
        """Whether it stands for one call, not for a whole loop."""
        return self.index is not None or not self.node.loop

    @property
    def is_sensitive(self) -> bool:
        return self.is_secret or self.node.sensitive

    @property
    def is_named(self) -> bool:
        """Whether a person has asked, with `--rerun`, that it runs again."""
        return bool(self.run.past and self.id in self.run.past.named)

    @property
    def has_begun(self) -> bool:
        """Whether it goes on from children that were recorded before a resume."""
        return bool(self.run.past and self.id in self.run.past.begun)

    def lineage(self) -> Iterator["NodeRun"]:
        """It, and the loops and workflow nodes around it."""
        strand: Strand | None = self
        while strand:
            if isinstance(strand, NodeRun):
                yield strand
            strand = strand.parent

    def failure(self, error: CallError, in_doubt: bool = False) -> Failure:
        message = self.run.vault.mask(error.message)
        return {"kind": error.kind, "message": message, "code": error.code, "in_doubt": in_doubt}


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]
