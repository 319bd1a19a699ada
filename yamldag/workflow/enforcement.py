"""Laying the rules in force over one workflow's nodes. It comes last, so nothing is added behind the rules."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from yamldag.core.diagnostics import Diagnostic
from yamldag.core.globs import glob_matcher
from yamldag.workflow.forcing import force
from yamldag.workflow.model import Node, Workflow
from yamldag.workflow.rules import Guard, Rule
from yamldag.workflow.satisfiers import Satisfiers
from yamldag.workflow.selectors import NamesInUse
from yamldag.workflow.targets import foreseen

# A rule, the layer that it would judge, and whether its `except` holds as far as tool and tags go.
Candidate = tuple[Rule, int, bool]


class Enforcer:
    def __init__(self, rules: Sequence[Rule], is_top: bool, refuses_early: bool) -> None:
        self._rules = rules
        self._is_top = is_top
        self._refuses_early = refuses_early
        # Most nodes share their tool and tags with many others, so most matching is done once for them all.
        self._candidates: dict[Any, tuple[list[Candidate], list[Candidate]]] = {}
        self._some_id_matches = glob_matcher([glob for rule in rules for glob in rule.match.own_globs])

    def __call__(self, main: Mapping[str, Node], final: Mapping[str, Node]) -> dict[Rule, Node | None]:
        """Gives each rule with `after` that applies here or below, with a node for which it is not met yet."""
        awaited: dict[Rule, Node | None] = {}
        everything = {**main, **final}
        for section, reach in ((main, main), (final, everything)):
            satisfiers = Satisfiers(reach.values(), self._rules)
            for node in section.values():
                if self._rules:
                    for call in node.calls():
                        self._guard(call)
                if node.guards or node.child or node.steps:
                    _order(node, satisfiers, awaited)
        return awaited

    def _guard(self, node: Node) -> None:
        key = (node.use.callee, node.tags)
        if key not in self._candidates:
            every = list(self._match(node))
            self._candidates[key] = every, [each for each in every if not each[0].match.own_globs]
        every, without_ids = self._candidates[key]
        if candidates := every if every and self._some_id_matches(node.id) else without_ids:
            node.guards = [guard for each in candidates if (guard := self._judge_early(node, *each))]
            try:
                force(node, [guard.rule for guard in node.guards if guard.rule.settings and is_certain(guard)])
            except ValueError as problem:
                node.entry.place.error("rule-conflict", f"{node.id}: {problem}", "narrow a rule's match", key=True)

    def _match(self, node: Node) -> Iterator[Candidate]:
        for rule in self._rules:
            if (layer := rule.match.layer_in(node)) is not None:
                yield rule, layer, bool(rule.exception and rule.exception.layer_in(node) is not None)

    def _judge_early(self, node: Node, rule: Rule, layer: int, near_exception: bool) -> Guard | None:
        exception = rule.exception if near_exception else None
        if not rule.match.may_name(node.id) or (exception and exception.names(node.id)):
            return None
        guard = Guard(rule, layer, bool(exception and exception.needs_full_id))
        # Foresight only ever refuses: a call that looks harmless in the file is still judged at the gate.
        if rule.deny and self._refuses_early and not (guard.may_be_excepted or rule.match.needs_full_id):
            id_is_known = self._is_top and not node.loop
            # A step that an agent may never take is no error; if it does, the model is told.
            if node.entry.whole and (rule.when is None or foreseen(rule.when, node, layer, id_is_known)):
                node.entry.place.error("denied", f"{node.id} is refused by {rule}", rule.deny, key=True)
        return guard


def is_certain(guard: Guard) -> bool:
    """Whether the rule applies to every call of the node."""
    return not (guard.rule.when or guard.may_be_excepted or guard.rule.match.needs_full_id)


def _order(node: Node, satisfiers: Satisfiers, awaited: dict[Rule, Node | None]) -> None:
    """A workflow node or an agent waits on behalf of the calls inside it."""
    asking = {
        **(node.child.awaited if node.child else {}),
        **{each.rule: node for call in node.calls() for each in call.guards if each.rule.after},
    }
    waits = {}
    for rule, asker in asking.items():
        waits[rule] = [each.id for each in satisfiers[rule] if each is not node]
        awaited[rule] = awaited.get(rule) or (None if waits[rule] else asker)
    node.waits = waits or None


def report_unmet(awaited: Mapping[Rule, Node | None]) -> None:
    for rule, node in awaited.items():
        if node and rule.after:
            hint = f"add a node with {rule.after.text}, here or in a workflow that calls this one"
            message = f"{node.id} has no node to come after, which {rule} demands"
            node.entry.place.error("rule-unmet", message, hint, key=True)


def report_misspellings(rules: Sequence[Rule], workflow: Workflow, found: list[Diagnostic]) -> None:
    if rules:
        names = NamesInUse(workflow)
        for rule in rules:
            for selector in filter(None, (rule.match, rule.exception, rule.after)):
                selector.report_misspellings(names, found)
