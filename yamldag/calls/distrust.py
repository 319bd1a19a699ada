"""The limits on a model's nodes that only a run can judge."""

from yamldag.calls.fingerprints import digest_of
from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import loaded
from yamldag.calls.prepare import Call
from yamldag.calls.run import Run
from yamldag.core.errors import CallError
from yamldag.core.tool import Args
from yamldag.core.values import Absent


def refuse_echoed_secrets(me: NodeRun) -> None:
    """An output that happens to hold a secret is as far out of a model's reach as the secret itself."""
    vault, scope = me.run.vault, me.frame.scope
    for read, _, _ in me.node.model_mentions() if vault else ():
        name = str(read.path[0])
        if name == "inputs":
            value = scope[name].get(read.path[1]) if read.path[1:] else scope[name]
        elif name in me.frame.section.nodes and read.path[1:2] not in (("status",), ("error",)):
            output = scope[name]["output"]
            value = [None if isinstance(output, Absent) else loaded(output), scope[name].get("results")]
        else:
            continue
        if vault.mask_value(value) is not value:
            raise CallError("policy", f"a model wrote {me.id} to read {name}, which holds a secret")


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


def call_digest(run: Run, tool: str, args: Args) -> str:
    return digest_of([tool, args], run.vault.mask)


def note_call(call: Call, made: dict[str, bool]) -> str:
    """A model's call that is not idempotent never doubles another call of the run, whichever comes first."""
    me, layer = call.me, call.layers[0]
    by_model = any(each.node.entry.makes_own_call for each in me.lineage())
    digest = call_digest(me.run, layer.use.callee.tool.name, layer.args)
    if digest in made and (by_model or made[digest]) and not me.is_named:
        raise CallError("policy", "a model's patch would make this call, which is not idempotent, a second time")
    made[digest] = by_model
    return digest
