"""The limits on nodes written by a model that can only be checked at run time."""

from yamldag.core.errors import CallError
from yamldag.runtime.call.identity import identify, stored, stored_forms
from yamldag.runtime.call.prepare import Call
from yamldag.runtime.node_run import NodeRun
from yamldag.workflow.sensitivity import Tracker


def refuse_sensitive_reads(node_run: NodeRun) -> None:
    """Refuse a model's node that reads an output which holds a secret."""
    tracker = Tracker(node_run.run.vault, node_run.origin_of, node_run.run.state.memo)
    for reference in node_run.node.model_references() if node_run.run.vault else ():
        if tracker.reads_sensitive(reference, node_run.scope):
            raise CallError(
                "policy", f"a model wrote {node_run.id} to read {reference.read.path[0]}, which holds a secret"
            )


def count_items(node_run: NodeRun, count: int) -> None:
    """Count a loop's items against `planner.max_nodes`. A literal list was counted when its patch was loaded."""
    entry, run = node_run.node.entry, node_run.run
    if entry.has_dynamic_model_loop:
        more = count - entry.added
        if run.state.model_nodes + more > (most := node_run.frame.workflow.planner.max_nodes):
            raise CallError(
                "policy", f"its {count} items exceed the {most} nodes that models may add (planner.max_nodes)"
            )
        run.state.model_nodes += max(more, 0)


def note_call(call: Call, made: dict[tuple[str, str], bool]) -> tuple[str, bool]:
    """Refuse a side effect that duplicates another in the run, if a model chose either of them.

    Returns the call's digest, and whether a model chose it.
    """
    node_run, digest = call.node_run, identify(call, call.layers[0].args)
    by_model = any(each.node.entry.model_chose_call for each in node_run.lineage())
    earlier = [made[key] for form in stored_forms(call, digest) if (key := (node_run.node.tool, form)) in made]
    if earlier and (by_model or any(earlier)) and not (node_run.record.is_named or node_run.record.is_begun):
        raise CallError("policy", "a model's patch would make this call, which is not idempotent, a second time")
    made[node_run.node.tool, stored(call, digest)] = by_model
    return stored(call, digest), by_model
