"""Laying the rules in force over one workflow's nodes. It comes last, so nothing is added behind the rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from yamldag.compiler.model import Node
from yamldag.core.globs import glob_matcher
from yamldag.policy.forcing import force
from yamldag.policy.rules import Guard, Rule
from yamldag.policy.selectors import Selector
from yamldag.policy.targets import foreseen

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
            satisfiers: dict[Rule, list[Node]] = {}
            for node in section.values():
                if self._rules:
                    self._guard(node)
                if node.guards or node.child:
                    _order(node, reach.values(), satisfiers, awaited)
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
        if rule.deny and not (guard.may_be_excepted or rule.match.needs_full_id):
            verdict = foreseen(rule.when, node, layer, self._is_top and not node.loop) if rule.when else True
            if verdict and self._refuses_early:
                node.entry.place.error("denied", f"{node.id} is refused by {rule}", rule.deny, key=True)
            elif verdict is False and not rule.check:
                return None
        return guard


def is_certain(guard: Guard) -> bool:
    """Whether the rule applies to every call of the node."""
    return not (guard.rule.when or guard.may_be_excepted or guard.rule.match.needs_full_id)


def _order(
    node: Node, reach: Collection[Node], satisfiers: dict[Rule, list[Node]], awaited: dict[Rule, Node | None]
) -> None:
    """A workflow node waits on behalf of the nodes inside it."""
    asking = {
        **(node.child.awaited if node.child else {}),
        **{each.rule: node for each in node.guards if each.rule.after},
    }
    waits = {}
    for rule, asker in asking.items():
        assert rule.after
        if rule not in satisfiers:
            satisfiers[rule] = [each for each in reach if _satisfies(each, rule.after)]
            for each in satisfiers[rule]:
                # A cached answer is no call, and could be a permission that has since been withdrawn.
                each.cache = None
        waits[rule] = [each.id for each in satisfiers[rule] if each is not node]
        awaited[rule] = awaited.get(rule) or (None if waits[rule] else asker)
    node.waits = waits or None


def _satisfies(node: Node, selector: Selector) -> bool:
    return node.entry.origin != "model" and selector.names(node.id) and selector.layer_in(node) is not None


def report_unmet(awaited: Mapping[Rule, Node | None]) -> None:
    for rule, node in awaited.items():
        if node and rule.after:
            hint = f"add a node with {rule.after.text}, here or in a workflow that calls this one"
            message = f"{node.id} must come after a node that is missing, by {rule}"
            node.entry.place.error("rule-unmet", message, hint, key=True)
