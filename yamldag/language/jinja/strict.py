"""Rewrites Jinja's syntax tree so that missing values fail at once, numbers are exact and work is charged for.

The filters whose names start with `$` are in `operations.py`.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, cast

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from yamldag.core.numbers import number_text
from yamldag.language.jinja.operations import ORDERINGS

DEFAULTS = frozenset({"default", "d"})
# The filters and tests that accept a missing value.
GUARDS = DEFAULTS | {"defined", "undefined"}
MAY_FIND_NOTHING = DEFAULTS | {"first", "last", "min", "max"}
NODES_PER_STEP = 24


def is_slice(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)


def path(node: nodes.Expr) -> tuple[nodes.Expr, list[nodes.Expr]]:
    """Splits `a.b[c]` into its base expression and its keys."""
    keys: list[nodes.Expr] = []
    while isinstance(node, nodes.Getattr | nodes.Getitem) and not is_slice(node):
        keys.append(nodes.Const(node.attr, lineno=node.lineno) if isinstance(node, nodes.Getattr) else node.arg)
        node = node.node
    return node, keys[::-1]


def chain(node: nodes.BinExpr) -> list[nodes.BinExpr]:
    """Returns the operations of `a + b - c` or `a or b or c` in order. A long chain is too deep for recursion."""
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
    """Returns the value of a literal, or None for any other node."""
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
    """Returns the names that assignment targets such as `a` and `(b, c)` bind."""
    every = (node for target in targets for node in (target, *target.find_all(nodes.Name)))
    return [node.name for node in every if isinstance(node, nodes.Name)]


def _apply(name: str, value: nodes.Expr, *args: nodes.Expr | str | int | None) -> nodes.Filter:
    arguments = [each if isinstance(each, nodes.Expr) else nodes.Const(each) for each in args]
    return nodes.Filter(value, name, arguments, [], None, None, lineno=value.lineno)


class StrictTransformer(NodeTransformer):
    def __init__(self, in_template: bool) -> None:
        self.in_template = in_template

    def lenient(self, node: nodes.Expr) -> nodes.Expr:
        """Rewrites a node whose value is allowed to be missing."""
        match node:
            case nodes.Name() | nodes.Getattr() | nodes.Getitem() if not is_slice(node):
                return self._path("$find", node)
            case nodes.CondExpr():
                otherwise = node.expr2 and self.lenient(node.expr2)
                return nodes.CondExpr(self.visit(node.test), self.lenient(node.expr1), otherwise, lineno=node.lineno)
            case nodes.Filter():
                return self._filter_or_test(node)
        visited: nodes.Expr = self.visit(node)
        return visited

    def _path(self, finder: str, node: nodes.Expr) -> nodes.Expr:
        base, keys = path(node)
        if not isinstance(base, nodes.Name):
            return _apply(finder, self.lenient(base), "the value", *map(self.visit, keys))
        start = _apply("$collection", base) if base.name in ("varargs", "kwargs") else base
        return _apply(finder, start, base.name, *map(self.visit, keys))

    def _filter_or_test(self, node: nodes.Filter | nodes.Test) -> nodes.Expr:
        if isinstance(node.node, nodes.Filter) and node.node.name == "map" and _handles_missing_items(node):
            node.node.name = "$map_allowing_missing"
        subject = node.node and (self.lenient if node.name in GUARDS else self.visit)(node.node)
        # The fallback of `default` may itself be missing, as long as it is not used.
        args = list(map(self.lenient if node.name in DEFAULTS else self.visit, node.args))
        rest = [each and self.visit(each) for each in (node.dyn_args, node.dyn_kwargs)]
        return type(node)(subject, node.name, args, list(map(self.visit, node.kwargs)), *rest, lineno=node.lineno)

    def visit_Name(self, node: nodes.Name) -> nodes.Expr:
        return self._path("$get", node) if node.ctx == "load" else node

    def visit_Getitem(self, node: nodes.Getitem | nodes.Getattr) -> nodes.Expr:
        if isinstance(node, nodes.Getattr) or not isinstance(node.arg, nodes.Slice):
            return self._path("$get", node)
        bounds = (each and self.visit(each) for each in (node.arg.start, node.arg.stop, node.arg.step))
        return _apply("$slice", self.visit(node.node), *bounds)

    def visit_Filter(self, node: nodes.Filter) -> nodes.Expr:
        result = self._filter_or_test(node)
        return _apply("$require", result) if node.name in MAY_FIND_NOTHING else result

    def visit_CondExpr(self, node: nodes.CondExpr) -> nodes.Node:
        if node.expr2 is None and not self.in_template:
            return _apply("$require", self.lenient(node))
        # Templates write `{{ ', ' if not loop.last }}`.
        node.expr2 = node.expr2 or nodes.Const("")
        return self.generic_visit(node)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Expr:
        return _apply("join", nodes.List(list(map(self.visit, node.nodes)), lineno=node.lineno))

    def visit_Const(self, node: nodes.Const) -> nodes.Expr:
        """Replaces a Decimal with a call that parses its text, since Jinja can't compile a Decimal constant."""
        if isinstance(node.value, Decimal):
            return _apply("$decimal", nodes.Const(number_text(node.value), lineno=node.lineno))
        return node

    def visit_Neg(self, node: nodes.Neg | nodes.Pos) -> nodes.Expr:
        if isinstance(node.node, nodes.Const) and type(node.node.value) is int:
            return node
        return _apply("$signed", self.visit(node.node), node.operator)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Expr:
        self.generic_visit(node)
        if not any(each.op in ORDERINGS for each in node.ops):
            return node
        terms: list[Any] = [term for each in node.ops for term in (each.op, each.expr)]
        return _apply("$compare", node.expr, *terms)

    def visit_Operand(self, node: nodes.Operand) -> nodes.Operand:
        operand = self.visit(node.expr)
        return nodes.Operand(node.op, _apply("$search_target", operand) if node.op in ("in", "notin") else operand)

    def visit_Tuple(self, node: nodes.Tuple) -> nodes.Node:
        return self._collection(nodes.List(node.items, lineno=node.lineno)) if node.ctx == "load" else node

    def _collection(self, node: nodes.List | nodes.Dict) -> nodes.Expr:
        self.generic_visit(node)
        return _apply("$collection", node)

    def _arithmetic(self, node: nodes.BinExpr) -> nodes.Expr:
        links = chain(node)
        terms: list[Any] = []
        for link in links:
            formats_several = link.operator == "%" and isinstance(link.right, nodes.Tuple)
            terms += ["%()" if formats_several else link.operator, self.visit(link.right)]
        return _apply("$arithmetic", self.visit(links[0].left), *terms)

    def _logic(self, node: nodes.And | nodes.Or) -> nodes.Expr:
        return _balanced(type(node), list(map(self.visit, operands(node))))

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        if not isinstance(node.node, nodes.Name):
            return self.generic_visit(node)
        function, node.node = node.node, nodes.Const(None)
        self.generic_visit(node)
        node.node = function
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Output:
        node.nodes = [
            each if isinstance(each, nodes.TemplateData) else _apply("$write", self.visit(each)) for each in node.nodes
        ]
        return node

    def visit_FilterBlock(self, node: nodes.FilterBlock) -> nodes.FilterBlock:
        self.generic_visit(node)
        node.filter = _apply("$write", node.filter)
        return node

    def visit_For(self, node: nodes.For) -> nodes.For:
        steps = 1 + sum(1 for _ in node.find_all(nodes.Expr)) // NODES_PER_STEP
        self.generic_visit(node)
        node.iter = _apply("$loop_items", cast(nodes.Expr, node.iter), steps)
        return node

    def _include(self, node: nodes.Include | nodes.Import | nodes.FromImport) -> nodes.Node:
        # Otherwise Jinja renders the file once and keeps the result, which would carry one run's data into the next.
        node.with_context = True
        return node

    visit_Getattr = visit_Getitem
    visit_Test = _filter_or_test
    visit_List = visit_Dict = _collection
    visit_Add = visit_Sub = visit_Mul = visit_Div = visit_FloorDiv = visit_Mod = visit_Pow = _arithmetic
    visit_Pos = visit_Neg
    visit_And = visit_Or = _logic
    visit_Include = visit_Import = visit_FromImport = _include


def _handles_missing_items(node: nodes.Filter | nodes.Test) -> bool:
    """Whether this is `map('default', x)`, `select('defined')` or the like."""
    return node.name in ("map", "select", "reject") and text_argument(node, 0) in GUARDS


def _balanced(operator: type[nodes.BinExpr], operands: list[nodes.Expr]) -> nodes.Expr:
    """Builds a chain of `and` or `or` as a balanced tree, since Python compiles only 200 levels of parentheses."""
    if len(operands) == 1:
        return operands[0]
    half = len(operands) // 2
    left, right = _balanced(operator, operands[:half]), _balanced(operator, operands[half:])
    return operator(left, right, lineno=left.lineno)
