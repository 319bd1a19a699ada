"""Our way to write what people bring along from other languages."""

import re
from collections.abc import Collection

from yamldag.core.diagnostics import closest
from yamldag.language.expressions.errors import Mistake
from yamldag.language.expressions.names import STRING

SPELLINGS = {
    "len": "x | length",
    "size": "x | length",
    "str": "x | string",
    "strip": "x | trim",
    "keys": "x | list",
    "values": "x | items | map('last')",
    "get": "x.key | default(...)",
    "splitlines": "x | lines",
    "startswith": "x is matches('^...')",
    "endswith": "x is matches('...$')",
    "contains": "'...' in x",
    "includes": "'...' in x",
    "append": "x + [...]",
    "sorted": "x | sort",
    "json": "x | from_json, or x | to_json",
    "bool": "x == 'true', or x | from_json",
    "regex_search": "x | matches('...')",
    "now": "run.time",
    "today": "run.date",
    "failure": "`join: any_failed` on the node, in place of this condition",
    "success": "`join: all_succeeded` on the node, or nothing, as that is the default",
    "always": "`join: always` on the node, in place of this condition",
    "fromJSON": "x | from_json",
    "toJSON": "x | to_json",
    **{name: f"x | {name}" for name in ("items", "lower", "upper", "title", "int", "float", "sum", "min", "max")},
    **{name: f"x | {name}" for name in ("abs", "list", "length", "sort", "capitalize")},
    **{name: f"x | {name}(...)" for name in ("split", "join", "replace", "format", "round", "strftime", "zip")},
}
SHELL_TESTS = {"eq": "==", "ne": "!=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}
OPERATORS = {
    "&&": "write `and` for &&",
    "||": "write `or` for ||, or | default(...) for a fallback",
    "===": "write == for ===",
    "!==": "write != for !==",
    "!": "write `not` for !",
    "?": "write `a if condition else b`, or | default(...) for a value that may be missing",
    "{{": "names need no {{ }} inside an expression",
    "$": "names need no $ inside an expression, and a variable is env.NAME",
    "=": "write == to compare",
    **{f"-{test}": f"write {sign} for -{test}" for test, sign in SHELL_TESTS.items()},
}
FOREIGN_OPERATOR = re.compile(
    rf"{STRING}|(&&|\|\||[=!]==|!(?!=)|\?|\{{\{{|\$|(?<![=!<>\w])=(?!=)|(?<= )-(?:{'|'.join(SHELL_TESTS)})(?= ))",
    re.DOTALL,
)


def foreign_operator(code: str) -> tuple[str, str | None]:
    """The first operator of another language in some code, with ours."""
    word = next(filter(None, FOREIGN_OPERATOR.findall(code)), "")
    return word, OPERATORS.get(word)


def unknown_function(name: str, line: int) -> Mistake:
    hint = f"write {SPELLINGS[name]}" if name in SPELLINGS else "use a filter, as in x | length, or range(...)"
    return Mistake("bad-expression", f"there is no function '{name}'", hint, name, line)


def method_call(name: str, line: int) -> Mistake:
    hint = f"write {SPELLINGS[name]}" if name in SPELLINGS else "use a filter, as in x | upper"
    return Mistake("bad-expression", f"data has no methods, so .{name}() can't be called", hint, name, line)


def unknown(what: str, name: str, known: Collection[str], line: int = 1) -> Mistake:
    """`what` is "filter" or "test"."""
    words = sorted(filter(str.isidentifier, known))
    if name in SPELLINGS:
        hint = f"write {SPELLINGS[name]}"
    elif match := closest(name, words):
        hint = f"did you mean '{match}'?"
    else:
        hint = f"{'to compare, write ==; ' if what == 'test' else ''}the {what}s are: {', '.join(words)}"
    return Mistake(f"unknown-{what}", f"there is no {what} '{name}'", hint, name, line)
