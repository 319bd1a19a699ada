"""Decides whether two conditions can never both be true, by evaluating both for every distinct case."""

import math
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise, product
from typing import Any

from jinja2 import nodes

from yamldag.language.expressions.expression import Expression, JinjaExpression
from yamldag.language.expressions.names import restore_ids
from yamldag.language.jinja import strict
from yamldag.language.jinja.operations import COMPARISONS
from yamldag.language.jinja.sandbox import expression_tree

MAX_CASES = 2000
MIRRORED = {"lt": "gt", "gt": "lt", "lteq": "gteq", "gteq": "lteq"}
OPPOSITE_TESTS = {"undefined": "defined", "odd": "even"}
NOT_LITERAL = object()

# Computes a condition from a value for each term. A term is a subexpression that is not analysed further.
Formula = Callable[[Mapping[Hashable, Any]], Any]


def exclude_each_other(first: Expression, second: Expression) -> bool:
    """Returns True only if that is certain. Treating terms as independent can miss an exclusion, but not invent one."""
    terms = _Terms()
    formulas = [terms.formula_of(first), terms.formula_of(second)]
    domains = [_domain(constants) for constants in terms.constants.values()]
    if math.prod(map(len, domains)) > MAX_CASES:
        return False
    results = set()
    for values in product(*domains):
        case = dict(zip(terms.constants, values, strict=True))
        results.add(tuple(_holds(formula, case) for formula in formulas))
    # Each must be true in some case, so a constant `when: false` is not reported as an exclusion.
    return (True, True) not in results and {(True, False), (False, True)} <= results


def _holds(formula: Formula, case: Mapping[Hashable, Any]) -> bool:
    with suppress(TypeError):  # Ordering a non-number would fail the node.
        return bool(formula(case))
    return False


def _domain(constants: set[Any]) -> list[Any]:
    """Returns sample values for a term: one equal to, between and beyond the constants that it is compared with."""
    if not constants:
        return [True, False]
    numbers = sorted({each for each in constants if isinstance(each, Fraction)} | {Fraction(0)})
    between = [(low + high) / 2 for low, high in pairwise([numbers[0] - 2, *numbers, numbers[-1] + 2])]
    return [*{*constants, *numbers, *between}, object(), ()]


class _Terms:
    def __init__(self) -> None:
        # Each term, with the constants that it is compared with.
        self.constants: dict[Hashable, set[Any]] = {}
        self._ids: tuple[str, ...] = ()

    def formula_of(self, condition: Expression) -> Formula:
        if not isinstance(condition, JinjaExpression):
            return self._term(condition.reads[0].path)
        self._ids = condition.ids
        return self._formula(expression_tree(condition.code))

    def _formula(self, node: nodes.Expr) -> Formula:
        match node:
            case nodes.Not():
                return _negated(self._formula(node.node))
            case nodes.And() | nodes.Or():
                parts = list(map(self._formula, strict.operands(node)))
                combine = all if isinstance(node, nodes.And) else any
                return lambda case: combine(part(case) for part in parts)
            case nodes.Const(value=value):
                return lambda case: value
            case nodes.Compare(expr=first, ops=steps):
                lefts = [first, *(step.expr for step in steps)]
                links = [self._comparison(left, step.op, step.expr) for left, step in zip(lefts, steps, strict=False)]
                return lambda case: all(link(case) for link in links)
            case nodes.Test(name="none"):
                return self._comparison(node.node, "eq", nodes.Const(None))
            case nodes.Test(name=name, args=args):
                term = self._term(("is", OPPOSITE_TESTS.get(name, name), self._key([node.node, args, node.kwargs])))
                return _negated(term) if name in OPPOSITE_TESTS else term
        return self._term(self._key(node))

    def _comparison(self, left: nodes.Expr, op: str, right: nodes.Expr) -> Formula:
        if op in ("in", "notin"):
            return self._membership(left, right) if op == "in" else _negated(self._membership(left, right))
        if _literal(left) is not NOT_LITERAL or (
            _literal(right) is NOT_LITERAL and repr(self._key(left)) > repr(self._key(right))
        ):
            left, op, right = right, MIRRORED.get(op, op), left
        constant = _literal(right)
        if isinstance(constant, Fraction) or (constant is not NOT_LITERAL and op in ("eq", "ne")):
            term = self._term(self._key(left), constant)
        else:
            # Only the sign of their difference matters.
            constant = Fraction(0)
            term = self._term(("-", self._key(left), self._key(right)), constant)
        return lambda case: COMPARISONS[op](term(case), constant)

    def _membership(self, item: nodes.Expr, container: nodes.Expr) -> Formula:
        members = list(map(_literal, container.items)) if isinstance(container, nodes.List | nodes.Tuple) else None
        if not members or NOT_LITERAL in members:
            return self._term(("in", self._key(item), self._key(container)))
        term = self._term(self._key(item), *members)
        return lambda case: term(case) in members

    def _term(self, key: Hashable, *constants: Any) -> Formula:
        self.constants.setdefault(key, set()).update(constants)
        return lambda case: case[key]

    def _key(self, part: Any) -> Hashable:
        """Returns a key that is equal for identical subexpressions of any two conditions. A path is its own key."""
        if isinstance(part, list):
            return tuple(map(self._key, part))
        if not isinstance(part, nodes.Node):
            return repr(part)
        if isinstance(part, nodes.Expr):
            root, keys = strict.path(part)
            if isinstance(root, nodes.Name) and None not in map(strict.constant, keys):
                return (restore_ids(root.name, self._ids), *map(strict.constant, keys))
        return (type(part), *(self._key(value) for _, value in part.iter_fields()))


def _negated(formula: Formula) -> Formula:
    return lambda case: not formula(case)


def _literal(node: nodes.Expr) -> Any:
    """Returns a literal's value, with numbers as Fractions, or NOT_LITERAL."""
    match node:
        case nodes.Const(value=bool() | str() | None as value):
            return value
        case nodes.Const(value=int() | float() | Decimal() as number):
            return Fraction(str(number))
        case nodes.Neg() if isinstance(inner := _literal(node.node), Fraction):
            return -inner
    return NOT_LITERAL
