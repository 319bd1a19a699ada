"""Binding values into an SQL query, each as a parameter.

The database is known only at run time, so a bound query holds a statement for each dialect. Misreading some
dialect's quoting can make a statement fail, but can't make code of a value: no value is ever written into one.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from yamldag.core.errors import CallError
from yamldag.core.values import Binder, Bound, Scope, to_text
from yamldag.document import Place
from yamldag.expressions import Expression, Part

# Stands for a reference while the query is read. No database takes it in a query.
HOLE = "\0"
TOKEN = re.compile(
    r"""(?P<space>\s+)
    |(?P<comment>--[^\n]*|/\*(?:[^/*]|/(?!\*)|\*(?!/)|/\*.*?\*/)*+\*/|/\*.*?(?:\*/|\Z))
    |(?P<prefixed>[Ee]'(?:[^'\\]|\\.|'')*+'|(?:[BbXxNn]|[Uu]&)'[^']*')
    |(?P<string>'(?:[^']|'')*+')
    |(?P<unclosed>'.*)
    |(?P<quoted>"[^"]*"?|`[^`]*`?)
    |(?P<body>(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z))
    |(?P<word>[\w\0][\w$\0]*)
    |(?P<sign>.)""",
    re.VERBOSE | re.DOTALL,
)
NAME_FIX = "a value can't be a name: write the name out, and choose between queries with when"
REFUSALS = {
    "quoted": ("a quoted name", f"for text, use single quotes or none; {NAME_FIX}"),
    "body": ("a dollar-quoted body", "move it out of the body, as an argument of the function or a plain value"),
    "prefixed": ("a string with a prefix such as E", "use a plain '...' string, and join the pieces with ||"),
    "unclosed": ("a string that is never closed", "add the closing '"),
    "word": ("a longer word", f"put text in single quotes; {NAME_FIX}"),
}
BEFORE_A_NAME = {"from", "join", "into", "update", "table", "truncate", "exists", "."}
FROM_TAKES_A_VALUE = {"extract", "substring", "trim", "overlay"}
TAKE_AN_ARRAY = {"any", "all", "some", "unnest"}
# PostgreSQL takes only a literal after these, as in DATE '2027-01-02'.
TYPES_OF_LITERALS = {"date", "time", "timestamp", "timestamptz", "interval", "uuid", "json", "jsonb", "numeric"}
ARRAY_CAST = re.compile(r"\s*::\s*\w+\s*\[")
# `member` is one of several entries after IN.
Role = Literal["value", "array", "member", "text", "in", "not in"]


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class Slot(NamedTuple):
    """A stretch of the query that parameters replace."""

    start: int
    end: int
    role: Role
    parts: list[Part]
    cast: str = ""


def tokens(query: str) -> Iterator[Token]:
    """All but spaces and comments."""
    for match in TOKEN.finditer(query):
        if match.lastgroup not in ("space", "comment"):
            yield Token(str(match.lastgroup), match[0], *match.span())


def compile_query(parts: list[Part], place: Place) -> Binder:
    if any(isinstance(part, str) and HOLE in part for part in parts):
        place.error("sql-reference", "a query can't hold a NUL character", "remove it")
    reader = _Reader(parts, place)
    slots = list(reader.slots())
    edges = [0, *(edge for slot in slots for edge in (slot.start, slot.end)), len(reader.query)]
    # The only references left between the slots are those in comments.
    code = [reader.query[start:end].replace(HOLE, " ") for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def bind(scope: Scope) -> Bound:
        writer = _Writer()
        for before, slot in zip(code, slots, strict=False):
            writer.code(before)
            writer.slot(slot, scope)
        writer.code(code[-1])
        return writer.finish()

    return bind


class _Reader:
    def __init__(self, parts: list[Part], place: Place) -> None:
        self.query = ""
        self._references: dict[int, Expression] = {}
        for part in parts:
            if not isinstance(part, str):
                self._references[len(self.query)] = part
            self.query += part.replace(HOLE, " ") if isinstance(part, str) else HOLE
        self._place = place
        self._tokens = list(tokens(self.query))

    def slots(self) -> Iterator[Slot]:
        # The word before each bracket that is still open.
        openers = [""]
        for index, token in enumerate(self._tokens):
            if token.text == "(":
                openers.append(self._word(index - 1))
            elif token.text == ")" and len(openers) > 1:
                openers.pop()
            elif HOLE in token.text and self._may_hold_a_value(index, openers[-1]):
                yield self._string(index) if token.kind == "string" else self._bare(index, openers[-1])

    def _word(self, index: int) -> str:
        return self._tokens[index].text.lower() if 0 <= index < len(self._tokens) else ";"

    def _may_hold_a_value(self, index: int, opener: str) -> bool:
        token, before = self._tokens[index], self._word(index - 1)
        reference = self._references[token.start + token.text.index(HOLE)]
        where: dict[str, Any] = {"word": "$<", "offset": reference.offset}
        if token.kind in REFUSALS and token.text != HOLE:
            inside, fix = REFUSALS[token.kind]
            problem = f"inside {inside}"
        elif before == ";":
            problem, fix = "for a whole statement", "write the SQL out, with references only for its values"
        elif self._is_name(index, opener):
            problem, fix = "for the name of a table or column", NAME_FIX
        else:
            if before == "by":
                self._place.warn("sql-reference", f"{reference} is one value for every row here", NAME_FIX, **where)
            return True
        self._place.error(
            "sql-reference", f"{reference} is a bound parameter, so it can't stand {problem}", fix, **where
        )
        return False

    def _is_name(self, index: int, opener: str) -> bool:
        before, earlier = self._word(index - 1), self._word(index - 2)
        if (before == "from" and opener in FROM_TAKES_A_VALUE) or earlier == "vacuum":
            return False
        is_comparison = earlier == "distinct" and before == "from"
        return (before in BEFORE_A_NAME and not is_comparison) or self._word(index + 1) == "."

    def _string(self, index: int) -> Slot:
        token, at = self._tokens[index], self._tokens[index].start
        parts: list[Part] = []
        for piece in token.text[1:-1].split(HOLE):
            at += len(piece) + 1
            parts += [piece.replace("''", "'"), self._references[at] if at < token.end - 1 else ""]
        if self._word(index - 1) in TYPES_OF_LITERALS:
            return Slot(self._tokens[index - 1].start, token.end, "text", parts, self._tokens[index - 1].text)
        return Slot(token.start, token.end, "text", parts)

    def _bare(self, index: int, opener: str) -> Slot:
        token, before, after = self._tokens[index], self._word(index - 1), self._word(index + 1)
        parts: list[Part] = [self._references[token.start]]
        bracketed = (before, after) == ("(", ")")
        first, last = (index - 2, index + 1) if bracketed else (index - 1, index)
        if self._word(first) == "in" and opener != "position":
            negated = self._word(first - 1) == "not"
            start = self._tokens[first - negated].start
            return Slot(start, self._tokens[last].end, "not in" if negated else "in", parts)
        role: Role = "value"
        if (bracketed and opener in TAKE_AN_ARRAY) or ARRAY_CAST.match(self.query, token.end):
            role = "array"
        elif opener == "in" and before in ("(", ",") and after in (",", ")"):
            role = "member"
        return Slot(token.start, token.end, role, parts)


class _Writer:
    def __init__(self) -> None:
        self._pieces: list[tuple[str, str, str]] = []
        self._values: list[Any] = []

    def code(self, text: str) -> None:
        self._pieces.append((text, text, text))

    def slot(self, slot: Slot, scope: Scope) -> None:
        if slot.role == "text":
            self.code("CAST(" if slot.cast else "")
            self._parameter("".join(part if isinstance(part, str) else part.text(scope) for part in slot.parts))
            self.code(f" AS {slot.cast})" if slot.cast else "")
            return
        (reference,) = slot.parts
        assert isinstance(reference, Expression)
        value = reference.evaluate(scope)
        if slot.role == "member" and isinstance(value, list):
            raise CallError("args", f"{reference} is a list among other entries after IN; join them, as in IN $<a + b>")
        try:
            if slot.role in ("in", "not in"):
                self._membership(slot.role.upper(), value if isinstance(value, list) else [value])
            else:
                self._parameter(value if slot.role == "array" and isinstance(value, list) else _scalar(value))
        except ValueError as problem:
            raise CallError("args", f"{reference} can't be a parameter: {problem}") from None

    def finish(self) -> Bound:
        shown, sqlite, postgresql = map("".join, zip(*self._pieces, strict=True))
        return Bound(shown, {"sqlite": sqlite, "postgresql": postgresql, "values": self._values})

    def _membership(self, operator: str, values: list[Any]) -> None:
        if not values:
            empty = f"{operator} ()"
            self._pieces.append((empty, empty, "= ANY('{}')" if operator == "IN" else "<> ALL('{}')"))
            return
        for index, value in enumerate(values):
            self.code(", " if index else f"{operator} (")
            self._parameter(_scalar(value))
        self.code(")")

    def _parameter(self, value: Any) -> None:
        self._values.append(value)
        shown = _literal(value)
        # To a rule, two dashes would look like the start of a comment.
        gap = " " if shown.startswith("-") and self._pieces[-1][0].endswith("-") else ""
        self._pieces.append((gap + shown, " ? ", f" ${len(self._values)} "))


def _scalar(value: Any) -> Any:
    if isinstance(value, float):
        return float(value)
    return to_text(value) if isinstance(value, list | dict) else value


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"ARRAY[{', '.join(map(_literal, value))}]"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, str | dict):
        return "'" + to_text(value).replace("'", "''") + "'"
    return "NULL" if value is None else to_text(value).upper()
