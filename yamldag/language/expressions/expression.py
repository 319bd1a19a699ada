"""References in text, and conditions."""

import re
from collections.abc import Container
from typing import Any

from yamldag.core.values import Absent, Blob, Scope, kind_of, to_text
from yamldag.language.expressions.errors import ExpressionError, Fault
from yamldag.language.expressions.names import KEYWORDS, RESERVED_ROOTS, Places, Renamer, restore
from yamldag.language.expressions.paths import Gap, Key, Read, follow, look_up, plain_path
from yamldag.language.expressions.scanner import reference_end, references_to_brackets, split_references

BRACED = re.compile(r"\$?\{\{(.*)\}\}", re.DOTALL)
REFERENCE_ROOT = re.compile(r"(?<!\$)\$<([\w-]+)")
QUOTED_WIDTH = 200
COMPARISONS = {
    "text": "compare it, as in {} == 'yes'",
    "a number": "compare it, as in {} > 0",
    "a list": "ask for its length, as in {} | length > 0",
    "a mapping": "pick a key, or ask for its length, as in {} | length > 0",
}


class Expression:
    """A parsed expression. It holds no state, so threads and runs may share it."""

    __slots__ = ("offset", "reads", "source")
    is_path = False

    def __init__(self, source: str, offset: int, reads: tuple[Read, ...]) -> None:
        self.source = source
        self.offset = offset
        self.reads = reads

    def __repr__(self) -> str:
        return f"$<{self.source}>"

    def evaluate_lazily(self, scope: Scope) -> Any:
        """As `evaluate`, but a plain path that ends at a Blob gives the Blob, unread."""
        raise NotImplementedError

    def evaluate(self, scope: Scope) -> Any:
        """A JSON value or bytes, which may share lists and mappings with the scope."""
        value = self.evaluate_lazily(scope)
        return value.load() if type(value) is Blob else value

    def text(self, scope: Scope) -> str:
        """The value as it is written into longer text."""
        value = self.evaluate(scope)
        try:
            return to_text(value)
        except ValueError as error:
            raise Fault(str(error)).at(self._place()) from None

    def holds(self, scope: Scope) -> bool:
        value = self.evaluate(scope)
        if isinstance(value, bool):
            return value
        kind = kind_of(value)
        subject = self.source if self.is_path else "(...)"
        fix = COMPARISONS.get(kind, "test it, as in {} is not none").format(subject)
        raise Fault(f"a condition must give a boolean (true or false), but this gave {kind}; {fix}").at(self._place())

    def _place(self) -> str:
        source = " ".join(self.source.split())
        return f"in `{source}`" if len(source) <= QUOTED_WIDTH else f"in `{source[:QUOTED_WIDTH]}...`"


class PlainPath(Expression):
    """A path with constant keys, which needs no Jinja."""

    __slots__ = ("_keys", "_root")
    is_path = True

    def __init__(self, source: str, offset: int, root: str, keys: tuple[Key, ...]) -> None:
        super().__init__(source, offset, (Read((root, *keys), False, offset),))
        self._root = root
        self._keys = keys

    def evaluate_lazily(self, scope: Scope) -> Any:
        try:
            value = scope[self._root]
            for key in self._keys:
                value = value[key]
        except (LookupError, TypeError):
            return self._follow_carefully(scope)
        return value if self._keys and type(value) is not Absent else self._follow_carefully(scope)

    def _follow_carefully(self, scope: Scope) -> Any:
        value = follow(look_up(scope, self._root), self._root, self._keys)
        if type(value) is Gap:
            raise value.fault().at(self._place())
        return value


class Computed(Expression):
    """Any other expression. Jinja parses it now, and compiles it when it is first evaluated."""

    __slots__ = ("code", "ids")

    def __init__(self, source: str, offset: int, code: str, ids: tuple[str, ...]) -> None:
        from yamldag.language.jinja.parsing import read_expression

        places = Places(source, ids, offset)
        with places.locating():
            uses = read_expression(code)
        super().__init__(source, offset, tuple(map(places.read, uses)))
        # The source as Jinja reads it, and the node ids that its aliases stand for.
        self.code = code
        self.ids = ids

    def evaluate_lazily(self, scope: Scope) -> Any:
        from yamldag.language.jinja.running import evaluate

        try:
            return evaluate(self.code, self.ids, scope)
        except Fault as fault:
            raise fault.at(self._place()) from None


Part = str | Expression


def parse_text(text: str, names: Container[str]) -> list[Part]:
    """Split text into literal pieces and references. `names` holds the ids of the nodes in scope."""
    return [piece if isinstance(piece, str) else _reference(text, *piece, names) for piece in split_references(text)]


def parse_condition(text: str, names: Container[str]) -> Expression:
    """Parse a bare expression, in which `$<...>` is a pair of brackets."""
    source = text.strip()
    start = len(text) - len(text.lstrip())
    end = start + len(source)
    if not source:
        raise ExpressionError("bad-expression", "this condition is empty", "write one such as a.output > 0")
    if braced := BRACED.fullmatch(source):
        opener = source[: braced.start(1)]
        hint = f"drop the braces: {braced[1].strip()}"
        raise ExpressionError("bad-expression", f"a condition takes no {opener} }}}}", hint, opener, start)
    if source.startswith("$<") and reference_end(text, start + 2) == end - 1:
        return _reference(text, start + 2, end - 1, names)
    code = references_to_brackets(text, start, end, lambda string: _string_in_condition(string, names))
    return _parse(source, start, code, names)


def _string_in_condition(string: re.Match[str], names: Container[str]) -> str:
    """Refuse `'$<a.output>' == 'x'`, which would be false whatever the output is."""
    for reference in REFERENCE_ROOT.finditer(string[0]):
        if reference[1] in names or reference[1] in RESERVED_ROOTS:
            message = "inside quotes, a reference in a condition is only text"
            hint = "drop the quotes, as in a.output == 'x', and join text with ~; for a literal $< write $$<"
            raise ExpressionError("bad-expression", message, hint, "$<", string.start() + reference.start())
    return string[0].replace("$$<", "$<")


def _reference(text: str, start: int, end: int, names: Container[str]) -> Expression:
    source = text[start:end].lstrip()
    return _parse(source, end - len(source), source, names)


def _parse(source: str, offset: int, code: str, names: Container[str]) -> Expression:
    ids: tuple[str, ...] = ()
    path = None if "-" in code else plain_path(code)
    if path is None or path[0] in KEYWORDS:
        renamer = Renamer(names)
        with Places(source, ids, offset).locating():
            code = renamer.rewrite(code)
        ids, path = renamer.ids, plain_path(code)
    if path is None or path[0] in KEYWORDS:
        return Computed(source, offset, code, ids)
    return PlainPath(source, offset, restore(path[0], ids) if ids else path[0], path[1])
