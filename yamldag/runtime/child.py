"""The `workflow` tool: a child's nodes run inside the caller's run, under its limits."""

from collections.abc import Callable

from yamldag.core.errors import CallError, Stopped
from yamldag.core.states import BAD
from yamldag.language.schemas.schema import anchor_paths
from yamldag.record import events
from yamldag.runtime.call.prepare import Call
from yamldag.runtime.call.results import keep, refine
from yamldag.runtime.node_run import NodeRun
from yamldag.runtime.outcome import Outcome, passed_on
from yamldag.runtime.tasks import Delay, Halted, Steps
from yamldag.runtime.views import combined_failure
from yamldag.runtime.workflow import Ending, open_scope, run_workflow
from yamldag.secrets import Vault
from yamldag.workflow.model import Workflow

# How often the lock of a workflow that another run has is tried.
POLL_SECONDS = 0.05


def run_child(call: Call) -> Steps[Outcome]:
    me, run, child = call.me, call.me.run, call.me.node.child
    assert child
    given = dict(call.args["inputs"])
    if call.folder != child.folder:
        anchor_paths(given, {name: declared.schema for name, declared in child.inputs.items()}, call.folder)
    opened = open_scope(child, run.names, given, call.variables, _vault_for_child(call), run.memo)
    unlock = yield from _take_turn(me, child)
    if not unlock:
        return Outcome("skipped", reason=f"another run of {child.name} is live, and its overlap is skip")
    try:
        me.emit(events.STARTED({"once": call.tokens} if call.tokens else {}))
        ending = yield from run_workflow(me, run, child, opened, min(child.timeout, call.timeout))
    finally:
        unlock()
    if failure := _unless_delivered(me, ending):
        return failure
    if ending.vault:
        me.vault = me.vault.local()
        me.vault.add(ending.vault.masks_in(ending.outputs))
    error = combined_failure(ending.outcomes.items())
    outcome = yield from keep(me, refine(call, ending.outputs), "degraded" if error else "success")
    outcome.error = error
    return outcome


def _vault_for_child(call: Call) -> Vault:
    """Masks what is sensitive in the child's inputs, and in the variables that it inherits."""
    me = call.me
    if me.vault is me.frame.vault is me.run.vault:
        return me.vault
    vault = me.run.vault.local()
    for each in (me.vault, me.frame.vault):
        vault.add(each.masks_in([call.args["inputs"], dict(call.variables)]))
    return vault


def _take_turn(me: NodeRun, child: Workflow) -> Steps[Callable[[], None] | None]:
    """Apply the child's `overlap`. Gives the way to release its lock, or None if it is skipped."""
    run, name = me.run, child.identity
    callers = (each.frame.workflow for each in me.lineage())
    if child.overlap == "allow" or any(each.identity == name and each.overlap != "allow" for each in callers):
        return lambda: None
    try:
        while name in run.locked or not (release := run.try_lock(name)):
            # Calls from one run take turns, since skipping one would drop a part of its work.
            if name in run.locked:
                yield from run.signals.wait(name, me)
            elif child.overlap == "skip" and not me.record.is_begun:
                run.signals.send(name, to_all=False)
                return None
            else:
                yield Delay(POLL_SECONDS)
            me.raise_if_stopped()
    except (Halted, Stopped):
        run.signals.send(name, to_all=False)
        raise
    run.locked.add(name)

    def unlock() -> None:
        release()
        run.locked.discard(name)
        run.signals.send(name, to_all=False)

    return unlock


def _unless_delivered(me: NodeRun, ending: Ending) -> Outcome | None:
    bad = [(node_id, outcome) for node_id, outcome in ending.outcomes.items() if outcome.status in BAD]
    if (
        not bad
        and ending.status != "failed"
        and len(ending.outputs) == len(me.node.child.outputs if me.node.child else ())
    ):
        return None
    error = combined_failure(sorted(bad, key=lambda part: part[1].status != "failed"))
    in_doubt = any(outcome.in_doubt for outcome in ending.outcomes.values())
    if ending.status == "canceled":
        return passed_on("canceled", me.halted or "", error if in_doubt else None)
    if error is None or (ending.own_kind and error["kind"] != "policy"):
        error = me.failure(CallError(ending.own_kind or "tool", ending.error or ""))
    error["in_doubt"] = in_doubt
    return Outcome("failed", error=error)
