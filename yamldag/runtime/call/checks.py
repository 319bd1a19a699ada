"""The one gate. Every call of a guarded node passes here with its final arguments, and only a yes lets it on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from yamldag.core.diagnostics import counted
from yamldag.core.errors import CallError
from yamldag.core.ids import check_id
from yamldag.core.json_text import write_json
from yamldag.core.states import GOOD
from yamldag.core.values import Scope
from yamldag.language.expressions import Expression
from yamldag.record import events
from yamldag.runtime.call.prepare import Call
from yamldag.runtime.call.results import shown
from yamldag.runtime.node_run import Inner, NodeRun, announce_checks, conclude, skip_checks
from yamldag.runtime.outcome import Outcome, Withheld, passed_on
from yamldag.runtime.tasks import NEXT_CHILD, POOL_TURN, TaskBody, TaskCancelled
from yamldag.secrets import clip
from yamldag.workflow.enforcement import apply_rule_settings, target_of
from yamldag.workflow.rules import Guard, Rule

Perform = Callable[[NodeRun], TaskBody[Outcome]]
QUOTED_CHARACTERS = 600


class Case(NamedTuple):
    """A rule that applies to a call, and what the rule's expressions see."""

    rule: Rule
    scope: Scope


def pass_gate(call: Call, perform: Perform) -> TaskBody[list[Case]]:
    """Raises CallError of kind `policy`, or `Withheld` where a check or `after` said no."""
    node_run = call.node_run
    unasked = dict.fromkeys(guard.rule for guard in node_run.node.guards if guard.rule.check)
    announce_checks(node_run, list(unasked))
    try:
        cases = [case for guard in node_run.node.guards if (case := _case_of(call, guard, unasked))]
        _force(call, cases)
        for case in cases:
            _judge_without_calls(node_run, case)
        # A person may take days, so the other checks come last and their verdicts are fresh.
        for by_person in (True, False):
            if checking := [case for case in cases if case.rule.check and case.rule.asks_a_person == by_person]:
                # The checks and the call take one turn in the pool, so a check sees what earlier calls have done.
                if node_run.pool and not (by_person or call.tool.role):
                    yield POOL_TURN
                yield from _run_checks(call, checking, perform, unasked)
    except (CallError, TaskCancelled):
        skip_checks(node_run, unasked, f"{node_run.id} makes no call")
        raise
    return cases


def count_call(node_run: NodeRun, cases: list[Case]) -> list[str]:
    """Count a call that is about to be made against `max_calls`, and give the rules that it counts for."""
    limited = [case for case in cases if case.rule.max_calls is not None]
    for case in limited:
        _refuse_past_limit(node_run, case)
    rule_ids = list(dict.fromkeys(case.rule.id for case in limited))
    node_run.run.call_counts.update(rule_ids)
    return rule_ids


def _case_of(call: Call, guard: Guard, unasked: dict[Rule, None]) -> Case | None:
    node_run, rule, layer = call.node_run, guard.rule, call.layers[guard.layer]
    case = Case(
        rule, Inner(node_run.run.names, target=target_of(node_run.id, node_run.node, layer.tool_call, layer.args))
    )
    ids = (node_run.node.id, node_run.id, node_run.frame.family + node_run.node.id)
    applies = rule.match.names(*ids) and not (guard.may_be_excepted and rule.exception and rule.exception.names(*ids))
    try:
        if applies and (rule.when is None or rule.when.holds(case.scope)):
            return case
    except CallError as problem:
        node_run.track(rule.references, case.scope)
        why = f"its when can't be judged: {problem}"
        if rule.check:
            del unasked[rule]
            failure = node_run.failure(CallError("policy", why))
            node_run.run.emit(check_id(node_run.id, rule.label), events.ENDED({"status": "failed", "error": failure}))
        raise _refusal(node_run, case, why, withheld=bool(rule.check)) from None
    if rule.check:
        del unasked[rule]
        why = f"the rule's when is false: {rule.when.source}" if applies and rule.when else "the rule does not apply"
        skip_checks(node_run, [rule], why)
    return None


def _force(call: Call, cases: list[Case]) -> None:
    """Most settings were forced at admission, but some depend on a rule's `when`."""
    node_run = call.node_run
    if setting := [case for case in cases if case.rule.settings]:
        node = replace(node_run.node)
        try:
            apply_rule_settings(node, [case.rule for case in setting])
        except ValueError as problem:
            raise _refusal(node_run, setting[0], str(problem)) from None
        node_run.node, node_run.pool, node_run.is_secret = (
            node,
            node.pool or node_run.pool,
            node_run.is_secret or node.secret,
        )
        call.timeout = node.timeout
        call.idempotent = call.idempotent if node.idempotent is None else node.idempotent


def _judge_without_calls(node_run: NodeRun, case: Case) -> None:
    if case.rule.deny:
        raise _refusal(node_run, case, case.rule.deny)
    if case.rule.after:
        awaited = _awaited(node_run, case)
        if unmet := _unmet(node_run, awaited, case):
            # A resume keeps these results, so it would refuse again unless it is told to ask anew.
            standing = [name for name in unmet if awaited[name].status in GOOD and awaited[name].made_its_calls]
            raise _refusal(node_run, case, next(iter(unmet.values())), withheld=True, rests_on=standing)
        if not awaited:
            raise _refusal(node_run, case, "no node that it must come after has run", withheld=True)
        _record_verdict(node_run, case, None)
    # Early, so that nobody is asked to approve a call that can't be made. It is counted when it is made.
    _refuse_past_limit(node_run, case)


def _refuse_past_limit(node_run: NodeRun, case: Case) -> None:
    most = case.rule.max_calls
    if most is not None and node_run.run.call_counts[case.rule.id] >= most:
        raise _refusal(node_run, case, f"it allows {counted(most, 'such call')} a run")


def _awaited(node_run: NodeRun, case: Case) -> dict[str, Outcome]:
    return {
        each.frame.prefix + name: each.frame.outcomes.get(name) or each.frame.earlier[name]
        for each in node_run.lineage()
        for name in (each.node.waits or {}).get(case.rule, ())
    }


def _unmet(node_run: NodeRun, awaited: dict[str, Outcome], case: Case) -> dict[str, str]:
    passes = case.rule.after_passes
    # Unless `passes` reads the target, an ended node gets the same answer for every call that comes after it.
    reads_target = passes and any(read.path[0] == "target" for read in passes.reads)
    answers = {} if reads_target else node_run.run.after_answers.setdefault(case.rule, {})
    answers.update(
        {each: _shortfall(node_run, name, each, case) for name, each in awaited.items() if each not in answers}
    )
    return {name: why for name, each in awaited.items() if (why := answers[each])}


def _shortfall(node_run: NodeRun, name: str, outcome: Outcome, case: Case) -> str | None:
    """Why a node does not satisfy `after`."""
    outputs = [outcome.output] if outcome.results is None else [each["output"] for each in outcome.results]
    if outcome.status != "success":
        return f"{name} must succeed first, but ended as {outcome.status}"
    if not outputs or not outcome.made_its_calls:
        return f"{name} made no call"
    why = next(
        filter(None, (_objection(node_run, case.rule.after_passes, case, each, outcome) for each in outputs)), None
    )
    return why and f"for {name}, {why}"


def _objection(node_run: NodeRun, passes: Expression | None, case: Case, output: Any, of: Outcome) -> str | None:
    try:
        if passes is None or passes.holds(Inner(case.scope, this={"output": output})):
            return None
    except CallError as problem:
        if of.vault or node_run.track(case.rule.references, case.scope):
            return "its passes can't be judged; the cause is hidden, since it may quote a sensitive value"
        return f"its passes can't be judged: {problem}"
    return f"`{passes.source}` is false"


def _run_checks(call: Call, cases: list[Case], perform: Perform, unasked: dict[Rule, None]) -> TaskBody[None]:
    node_run = call.node_run
    running: dict[NodeRun, Case] = {}
    for case in cases:
        assert case.rule.check
        del unasked[case.rule]
        check = NodeRun(
            node_run,
            node_run.frame,
            case.rule.check,
            check_id(node_run.id, case.rule.label),
            node_run.rank,
            node_run.tail,
        )
        check.become_check(call, case.scope)
        running[check] = case
        node_run.run.scheduler.spawn(check, _live_check(check, case, perform))
    refusal = None
    while running:
        check = yield NEXT_CHILD
        case, outcome = running.pop(check), check.result
        if outcome.status == "success":
            _record_verdict(node_run, case, None)
        elif outcome.status == "failed":
            failure = _refusal(node_run, case, outcome.error["message"], withheld=True)
            refusal = refusal or failure
            for other in running:
                if running[other].rule.asks_a_person:
                    node_run.run.scheduler.cancel(other, f"{check.id} said no")
        elif not refusal:
            refusal = Withheld(f"{check.id} did not finish")
    if node_run.cancel_reason:
        raise TaskCancelled
    if refusal:
        raise refusal


def _live_check(check: NodeRun, case: Case, perform: Perform) -> TaskBody[Outcome]:
    try:
        # What a person is shown of the call must be masked as it is for the call itself.
        if check.guarded and (vault := check.guarded.node_run.vault) is not check.vault:
            check.vault = check.vault.local()
            check.vault.add(vault.masks_in([case.scope["target"]["args"], dict(check.guarded.variables)]))
        outcome = yield from perform(check)
        if outcome.status == "success" and (
            why := _objection(check, case.rule.check_passes, case, outcome.output, outcome)
        ):
            answer = f"; the check gave {_quoted(check, outcome.packed.shown)}" if outcome.packed else ""
            outcome.status, outcome.error = "failed", check.failure(CallError("policy", why + answer))
    except TaskCancelled:
        outcome = passed_on("canceled", check.cancel_reason or "")
    except CallError as error:
        outcome = Outcome("failed", error=check.failure(error))
    return conclude(check, outcome)


def _record_verdict(node_run: NodeRun, case: Case, why: str | None, rests_on: Sequence[str] = ()) -> None:
    target = case.scope["target"]
    verdict: events.Verdict = {
        "rule": case.rule.label,
        "passed": why is None,
        "why": why,
        "tool": target["tool"],
        "args": shown(node_run, target["args"]),
    }
    if rests_on:
        verdict["rests_on"] = list(rests_on)
    node_run.emit(events.VERDICT(verdict))


def _refusal(
    node_run: NodeRun, case: Case, why: str, withheld: bool = False, rests_on: Sequence[str] = ()
) -> CallError:
    _record_verdict(node_run, case, why, rests_on)
    message = f"refused by {case.rule}: {why}\narguments judged: {_quoted(node_run, case.scope['target']['args'])}"
    return (
        Withheld(message, f"{node_run.id} was refused by the rule {case.rule.label}")
        if withheld
        else CallError("policy", message)
    )


def _quoted(node_run: NodeRun, value: Any) -> str:
    return write_json(clip(value, node_run.vault, QUOTED_CHARACTERS))
