"""From a stored record and a person's word to what the resumed run starts with."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from yamldag.calls.outcome import Failure, Outcome, restored, result_of
from yamldag.calls.past import EarlierCall, EarlierList, Past, Question
from yamldag.compiler.model import Workflow
from yamldag.core.diagnostics import listing, suggest
from yamldag.core.errors import Refused
from yamldag.core.states import GOOD
from yamldag.core.values import Absent
from yamldag.report.record import NodeRecord, RunRecord
from yamldag.resume.plan import Plan
from yamldag.resume.refresh import Refresh
from yamldag.secrets import SENSITIVE, Packed, Store


class Word(NamedTuple):
    """What a person says on resuming."""

    rerun: Sequence[str] = ()
    # Id to the output of a call in doubt that did take effect.
    done: Mapping[str, Any] = {}
    # Only to bring a waiting run to its end, so that `finally` runs.
    cancel: bool = False


class Seed(NamedTuple):
    past: Past
    # The data of the `run_resumed` event.
    changes: dict[str, Any]
    # For each `once` key that `--done` settles: its node and output.
    settled_keys: dict[str, tuple[str, Packed]]


def seed(record: RunRecord, workflow: Workflow, stored: Workflow | None, word: Word, store: Store) -> Seed:
    """`stored` is given when `workflow` is an edit of it. Raises Refused, with nothing changed."""
    plan = Plan(record, set(word.rerun), word.done, keep_failures=word.cancel)
    _check_word(record, word, plan)
    plan.sort_workflow(workflow, stored, None)
    outcomes = {node.id: _outcome(node, store) for node in record.nodes.values() if node.id in plan.kept}
    settled = {node_id: _settle(record.nodes[node_id], value, workflow, store) for node_id, value in word.done.items()}
    outcomes |= {node_id: outcome for node_id, outcome in settled.items() if node_id in plan.kept}
    refresh = Refresh(plan, lambda node: _why_lost(outcomes[node.id]))
    if not word.cancel:
        refresh.workflow(workflow, None)
    if plan.edited:
        refresh.guard_edited_readers()
    _refuse_obstacles(plan, word)
    past = Past(
        outcomes={node_id: outcome for node_id, outcome in outcomes.items() if node_id in plan.kept},
        begun=plan.begun,
        attempts={
            node.id: node.attempts for node in record.nodes.values() if node.attempts and node.id not in plan.kept
        },
        named=plan.named,
        edited=plan.edited,
        questions=_standing_questions(plan),
        unstored_lists=_lists_that_acted(plan),
        may_relist={node_id for node_id in word.rerun if record.nodes[node_id].item_count is None},
    )
    _restore_loops(plan, past, store)
    _restore_agents(plan, past, store)
    _fill_ledger(plan, past, settled, store)
    packed = {node_id: outcome.packed or SENSITIVE for node_id, outcome in settled.items()}
    keys = {once: (node_id, packed[node_id]) for node_id in settled if (once := record.nodes[node_id].once)}
    return Seed(past, _changes(plan, past, packed, refresh.ids), keys)


def _why_lost(outcome: Outcome) -> str | None:
    return outcome.output.why if isinstance(outcome.output, Absent) else None


def _check_word(record: RunRecord, word: Word, plan: Plan) -> None:
    for option, names in (("--rerun", word.rerun), ("--done", word.done)):
        for name in names:
            if name not in record.nodes:
                raise Refused(f"{option}: this run has no node '{name}'; {suggest(name, record.nodes, 'nodes')}")
            if record.nodes[name].part == "checks":
                raise Refused(f"{option}: {name} is a rule's check, which is made afresh whenever its call is")
    for name in word.done:
        doubts = [each.id for each in plan.subtree(record.nodes[name]) if each.in_doubt and (each.effect or each.once)]
        if name in word.rerun:
            raise Refused(f"{name} is named with both --done and --rerun; did its call take effect or not?")
        if name not in doubts:
            inside = f"; name each of {listing(doubts)}" if doubts else ""
            raise Refused(f"--done settles only a call in doubt, and {name} is not one{inside}")


def _refuse_obstacles(plan: Plan, word: Word) -> None:
    if plan.obstacles:
        lines = [f"  {node_id} {why}" for node_id, why in plan.obstacles.items()]
        options = " ".join(f"--rerun {shlex.quote(node_id)}" for node_id in [*word.rerun, *plan.obstacles])
        raise Refused(
            "resuming would repeat a call that is not idempotent and has already been made:\n"
            + "\n".join(lines)
            + f"\nIf that is safe, resume with: {options}"
        )


def _outcome(node: NodeRecord, store: Store) -> Outcome:
    if node.status in GOOD:
        outcome = restored(node.status, Packed(node.output, node.recipe), store)
    else:
        outcome = Outcome("failed" if node.effect else node.status)
    outcome.error, outcome.reason = cast(Failure | None, node.error), node.reason
    outcome.reused = node.reused
    return outcome


def _settle(record: NodeRecord, value: Any, workflow: Workflow, store: Store) -> Outcome:
    sensitive = any(
        node.sensitive and node.tool == record.tool for each in workflow.family() for node in each.nodes.values()
    )
    return Outcome("success", value, SENSITIVE if sensitive and value is not None else store.pack(value))


def _restore_loops(plan: Plan, past: Past, store: Store) -> None:
    for node in plan.record.nodes.values():
        if node.items is not None and (node.id in plan.kept or node.id in plan.begun):
            items = restored("success", Packed(*node.items), store).output
            if node.id in plan.kept:
                values = [SENSITIVE.shown] * (node.item_count or 0) if isinstance(items, Absent) else items
                outcomes = [past.outcomes[each.id] for each in plan.below.get(node.id, ()) if each.part == "items"]
                pairs = past.outcomes[node.id].items = list(zip(values, outcomes, strict=True))
                past.outcomes[node.id].results = [
                    result_of(item, each) for item, each in pairs if each.status != "skipped"
                ]
            elif not isinstance(items, Absent):
                past.items[node.id] = items


def _lists_that_acted(plan: Plan) -> dict[str, EarlierList]:
    standing = plan.record.effects.keys() - plan.released
    return {
        site: EarlierList(each.latest, each.seen, acted)
        for site, each in plan.record.unstored_lists.items()
        if (acted := {digest for serial, digest in each.item_of_effect.items() if serial in standing})
    }


def _restore_agents(plan: Plan, past: Past, store: Store) -> None:
    """One that ran out of steps gets as many again."""
    for node in map(plan.record.nodes.__getitem__, plan.begun):
        if node.moves:
            moves = [restored("success", Packed(*move), store).output for move in node.moves]
            usable = [] if any(isinstance(move, Absent) for move in moves) else moves
            past.moves[node.id] = usable, len(usable) if node.error and node.error["kind"] == "tool" else 0


def _fill_ledger(plan: Plan, past: Past, settled: Mapping[str, Outcome], store: Store) -> None:
    nodes = plan.record.nodes
    accounted = {effect.serial for node_id in plan.kept if (effect := nodes[node_id].effect)}
    by_word = {effect.serial: outcome for node_id, outcome in settled.items() if (effect := nodes[node_id].effect)}
    # Newest first, since candidates are taken from the end.
    for effect in reversed(plan.record.effects.values()):
        if effect.serial in plan.released or (effect.serial in accounted and not plan.edited):
            continue
        outcome = restored("success", Packed(*effect.output), store) if effect.state == "done" else Outcome("failed")
        earlier = past.made[effect.fingerprint] = EarlierCall(
            effect.serial, effect.node, by_word.get(effect.serial, outcome)
        )
        if effect.serial not in accounted:
            holds_site = effect.holds_site or effect.state == "doubt" or effect.serial in plan.holding_site
            for key in (effect.site + effect.fingerprint, effect.fingerprint, *([effect.site] if holds_site else ())):
                past.unclaimed.setdefault(key, []).append(earlier)


def _standing_questions(plan: Plan) -> dict[str, Question]:
    # Every resume tries failed nodes again. If that alone withdrew a question, their handler could never be approved.
    withdrawn = plan.disturbed if plan.rerun or plan.done or plan.edited else ()
    return {
        node.id: Question(*(node.question[field] for field in Question._fields))
        for node in plan.record.nodes.values()
        if node.question and _still_stands(node, plan, node.id in withdrawn)
    }


def _still_stands(approval: NodeRecord, plan: Plan, withdrawn: bool) -> bool:
    is_open = approval.status in ("waiting", "canceled", "pending")
    if approval.part != "checks" or approval.parent is None:
        return is_open and not withdrawn
    # A check's yes holds for the same arguments until a call has used it.
    target = plan.record.nodes[approval.parent]
    is_unused = target.id not in plan.kept and (target.start is None or target.id in plan.begun)
    return is_unused and (is_open or approval.status == "success")


def _recount(plan: Plan) -> dict[str, int]:
    """Trying a failed call again is a retry, which `max_calls` does not count twice."""
    counts = plan.uncounted.copy()
    for node in plan.record.nodes.values():
        stands = node.id in plan.kept or node.id in plan.begun or node.status == "success"
        if not stands and (node.effect is None or node.effect.serial in plan.released):
            counts.subtract(node.counted)
    return counts


def _changes(plan: Plan, past: Past, settled: Mapping[str, Packed], refreshed: set[str]) -> dict[str, Any]:
    reset: dict[str, None] = {}
    dropped = []
    for node in plan.record.nodes.values():
        if node.id not in plan.kept:
            has_place = node.id in plan.seen and (node.parent is None or node.parent in plan.begun)
            if has_place or (node.id in past.questions and node.parent in reset):
                reset[node.id] = None
            else:
                dropped.append(node.id)
    return {
        "settled": settled,
        "released": sorted(plan.released),
        "holding_site": sorted(plan.holding_site),
        "counts": _recount(plan),
        "dropped": dropped,
        "reset": list(reset),
        "begun": dict.fromkeys(sorted(plan.begun)),
        "asked": dict.fromkeys(past.questions),
        "refreshed": sorted(refreshed | (plan.record.refreshed - plan.kept)),
    }
