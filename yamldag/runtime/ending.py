"""A node's end goes into the record."""

from collections.abc import Iterable

from yamldag.core.ids import check_id
from yamldag.record import events
from yamldag.runtime.node_run import NodeRun
from yamldag.runtime.outcome import Outcome
from yamldag.workflow.rules import Rule


def conclude(me: NodeRun, outcome: Outcome) -> Outcome:
    if me.node.guards and not me.is_checked:
        rules = [guard.rule for guard in me.node.guards if guard.rule.check]
        announce_checks(me, rules)
        skip_checks(me, rules, f"{me.id} makes no call")
    data: events.Ended = {"status": outcome.status}
    if outcome.packed:
        data["output"], recipe = outcome.packed
        if recipe is not None:
            data["recipe"] = recipe
    if outcome.error:
        data["error"] = outcome.error
    if outcome.reason:
        data["reason"] = outcome.reason
    if outcome.reused:
        data["reused"] = outcome.reused
    if me.busy:
        data["busy"] = me.busy
    if me.end_facts:
        data.update(me.end_facts)
    me.emit(events.ENDED(data))
    return outcome


def announce_checks(me: NodeRun, rules: list[Rule]) -> None:
    me.is_checked = True
    approvals = [check_id(me.id, rule.label) for rule in rules if rule.asks_a_person]
    nodes = [
        (check_id(me.id, rule.label), rule.check.tool, f"rule:{rule.id}", [] if rule.asks_a_person else approvals)
        for rule in rules
        if rule.check
    ]
    if nodes:
        me.emit(events.PLANNED({"part": "checks", "nodes": nodes}))


def skip_checks(me: NodeRun, rules: Iterable[Rule], reason: str) -> None:
    for rule in rules:
        me.run.emit(check_id(me.id, rule.label), events.ENDED({"status": "skipped", "reason": reason}))
