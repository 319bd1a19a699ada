"""The `workflow` tool: a child's nodes run inside the caller's run, under its limits."""

from yamldag.calls.frames import NodeRun
from yamldag.calls.inputs import resolve_inputs
from yamldag.calls.outcome import Outcome, passed_on
from yamldag.calls.prepare import Call
from yamldag.calls.results import keep, refine
from yamldag.calls.steps import Steps
from yamldag.composites.views import combined_failure
from yamldag.composites.workflow import Ending, open_scope, run_workflow
from yamldag.core.errors import CallError
from yamldag.core.states import BAD
from yamldag.document import anchor_paths


def run_child(call: Call) -> Steps[Outcome]:
    me, run, child = call.me, call.me.run, call.me.node.child
    assert child
    given = dict(call.args["inputs"])
    if call.folder != child.folder:
        anchor_paths(given, {name: declared.schema for name, declared in child.inputs.items()}, call.folder)
    inputs = resolve_inputs(child, given, run.names, run.recent)
    scope, variables = open_scope(child, run.names, run.vault, inputs, call.variables)
    run.emit("started", me.id, {"once": call.once} if call.once else {})
    ending = yield from run_workflow(me, run, child, scope, variables, min(child.timeout, call.timeout))
    if failure := _unless_delivered(me, ending):
        return failure
    error = combined_failure(ending.outcomes.items())
    outcome = yield from keep(me, refine(call, ending.outputs), "degraded" if error else "success")
    outcome.error = error
    if call.once:
        # A child that degraded has used its key too.
        me.marks = {**(me.marks or {}), "delivered": True}
    return outcome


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
