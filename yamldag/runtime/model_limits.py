"""The limits on a model's nodes that only a run can judge."""

from yamldag.core.errors import CallError
from yamldag.runtime.call.identity import identify, stored, stored_forms
from yamldag.runtime.call.prepare import Call
from yamldag.runtime.node_run import NodeRun
from yamldag.workflow.sensitivity import Tracker


def refuse_sensitive_reads(me: NodeRun) -> None:
    """An output that happens to hold a secret is as far out of a model's reach as the secret itself."""
    tracker = Tracker(me.run.vault, me.origin_of, me.run.memo)
    for mention in me.node.model_mentions() if me.run.vault else ():
        if tracker.reads_sensitive(mention, me.scope):
            raise CallError("policy", f"a model wrote {me.id} to read {mention.read.path[0]}, which holds a secret")


def count_items(me: NodeRun, count: int) -> None:
    """A literal list was counted when its patch was admitted."""
    entry, run = me.node.entry, me.run
    if entry.has_open_loop:
        more = count - entry.added
        if run.model_nodes + more > (most := me.frame.workflow.planner.max_nodes):
            raise CallError(
                "policy", f"its {count} items pass the {most} nodes that models may add (planner.max_nodes)"
            )
        run.model_nodes += max(more, 0)


def note_call(call: Call, made: dict[tuple[str, str], bool]) -> tuple[str, bool]:
    """A model's side effect never doubles another call of the run, whichever comes first.

    Gives the call's digest, and whether a model chose it.
    """
    me, digest = call.me, identify(call, call.layers[0].args)
    by_model = any(each.node.entry.makes_own_call for each in me.lineage())
    earlier = [made[key] for form in stored_forms(call, digest) if (key := (me.node.tool, form)) in made]
    if earlier and (by_model or any(earlier)) and not (me.record.is_named or me.record.is_begun):
        raise CallError("policy", "a model's patch would make this call, which is not idempotent, a second time")
    made[me.node.tool, stored(call, digest)] = by_model
    return stored(call, digest), by_model
