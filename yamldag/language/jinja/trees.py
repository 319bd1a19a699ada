"""Questions about Jinja's syntax trees."""

from collections.abc import Iterable
from typing import Any

from jinja2 import nodes

DEFAULTS = frozenset({"default", "d"})
# The filters and tests that may be handed a missing value.
GUARDS = DEFAULTS | {"defined", "undefined"}


def is_slice(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)


def path(node: nodes.Expr) -> tuple[nodes.Expr, list[nodes.Expr]]:
    """Split `a.b[c]` into what it starts from and its keys."""
    keys: list[nodes.Expr] = []
    while isinstance(node, nodes.Getattr | nodes.Getitem) and not is_slice(node):
        keys.append(nodes.Const(node.attr, lineno=node.lineno) if isinstance(node, nodes.Getattr) else node.arg)
        node = node.node
    return node, keys[::-1]


def chain(node: nodes.BinExpr) -> list[nodes.BinExpr]:
    """The operations of `a + b - c`, or of `a or b or c`, first to last. A long chain is too deep for recursion."""
    links = [node]
    while isinstance(left := links[-1].left, nodes.BinExpr) and _family(left) == _family(node):
        links.append(left)
    return links[::-1]


def _family(node: nodes.BinExpr) -> str:
    return node.operator if isinstance(node, nodes.And | nodes.Or) else "arithmetic"


def operands(node: nodes.BinExpr) -> list[nodes.Expr]:
    links = chain(node)
    return [links[0].left, *(link.right for link in links)]


def constant(node: nodes.Node) -> Any:
    """The value of a literal, else None."""
    match node:
        case nodes.Const(value=value):
            return value
        case nodes.Neg(node=nodes.Const(value=int(number))):
            return -number
    return None


def text_argument(node: nodes.Filter | nodes.Test, position: int) -> str | None:
    value = constant(node.args[position]) if position < len(node.args) else None
    return value if isinstance(value, str) else None


def stored_names(targets: Iterable[nodes.Node]) -> list[str]:
    """The names that targets such as `a` and `(b, c)` bind."""
    every = (node for target in targets for node in (target, *target.find_all(nodes.Name)))
    return [node.name for node in every if isinstance(node, nodes.Name)]
