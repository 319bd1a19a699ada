"""The nodes that a rule's `after` makes a call wait for."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from yamldag.core.globs import glob_matcher
from yamldag.workflow.model import Node
from yamldag.workflow.rules import Rule
from yamldag.workflow.selectors import rewrites_answer


class Satisfiers(dict[Rule, list[Node]]):
    """By rule, found when first asked for. The nodes are sorted once, so that no rule has to look at them all."""

    def __init__(self, reach: Collection[Node], rules: Sequence[Rule]) -> None:
        self._reach = reach
        self._rules = rules

    def __missing__(self, rule: Rule) -> list[Node]:
        assert rule.after
        if rule.after.own_globs:
            # A rule from a child's own folder is none of this workflow's.
            candidates = self._named if rule in self._rules else self._reach
            fitting = [node for node in candidates if rule.after.names(node.id) and _fits(node, rule)]
        else:
            fitting = [node for alike in self._by_tool_and_tags if _fits(alike[0], rule) for node in alike]
        found = self[rule] = [node for node in fitting if node.entry.origin != "model"]
        for node in found:
            # A cached answer is no call, and could be a permission that has since been withdrawn.
            node.cache = None
        return found

    @cached_property
    def _named(self) -> list[Node]:
        globs = [glob for rule in self._rules if rule.after for glob in rule.after.own_globs]
        is_named = glob_matcher(globs)
        return [node for node in self._reach if is_named(node.id)]

    @cached_property
    def _by_tool_and_tags(self) -> list[list[Node]]:
        groups = defaultdict(list)
        for node in self._reach:
            groups[node.use.callee, node.tags].append(node)
        return list(groups.values())


def _fits(node: Node, rule: Rule) -> bool:
    assert rule.after
    layer = rule.after.layer_in(node)
    return layer is not None and not (rule.after_passes and rewrites_answer(node, layer))
