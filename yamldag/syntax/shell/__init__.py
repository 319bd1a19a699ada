"""Binds references into a bash script. A value travels in a variable, and is never written into the code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from yamldag.core.errors import CallError
from yamldag.core.values import Binder, Bound, Scope, preview
from yamldag.document import Place
from yamldag.expressions import Expression
from yamldag.syntax.shell.commands import code_among, exports_functions, trace
from yamldag.syntax.shell.flow import Use
from yamldag.syntax.shell.grammar import read_script
from yamldag.syntax.shell.model import HOLE, Rewrite, Script, Unsafe
from yamldag.syntax.shell.quoting import Quoting

__all__ = ["code_among", "compile_script", "warn_unless_quoted"]

QUOTED = re.compile(r"""\|\s*(?:quote(?:\(\))?|map\(['"]quote['"]\)\s*\|\s*join\(['"] ['"]\))[\s)]*\Z""")
# What a value must match for each use, and what is said when it does not.
DEMANDS = {
    Use.NUMBER: (
        re.compile(r"\s*[-+]?(?:[0-9]{1,18}|[0-8][0-9]{18})\s*", re.ASCII),
        "bash evaluates it as arithmetic, so it must be a whole number of up to 64 bits",
    ),
    Use.NAME: (
        re.compile(r"\w+", re.ASCII),
        "bash takes it as a variable's name, so it must be a plain name of letters, digits and _",
    ),
    Use.FRAGMENT: (
        re.compile(r"(?:[^\[$`=<>]|[<>](?!\())*+"),
        "bash evaluates a part of it as a number or a name, so it can't hold [, $, `, = or <(",
    ),
}


@dataclass(frozen=True, slots=True)
class _Value:
    """One expression, however often the script names it."""

    expression: Expression
    variable: str
    uses: set[Use]

    def text(self, scope: Scope) -> str:
        text = self.expression.text(scope)
        if "\0" in text:
            raise self._refusal("holds a NUL character, which bash can't; pass it through stdin instead")
        for use, (pattern, reason) in DEMANDS.items():
            if use in self.uses and not pattern.fullmatch(text):
                raise self._refusal(f"is {preview(text)}, but {reason}")
        return text

    def _refusal(self, problem: str) -> CallError:
        return CallError("args", f"$<{self.expression.source}> {problem}")


@dataclass(frozen=True, slots=True)
class _Slot:
    variable: str
    quoting: Quoting

    @property
    def code(self) -> str:
        return self.quoting.code.replace("V", self.variable)


def compile_script(parts: Sequence[str | Expression], place: Place) -> Binder:
    text = "".join(part if isinstance(part, str) else HOLE for part in parts)
    expressions = dict(_positions(parts))
    try:
        if text.count(HOLE) > len(expressions):
            raise Unsafe(-1, "the script holds a NUL character, which bash can't read", "write it with printf '\\0'")
        script = read_script(text)
        exports = exports_functions(script)
    except Unsafe as problem:
        return _refuse(problem, expressions.get(problem.at), place)
    values: dict[str, _Value] = {}
    slots, uses = {}, trace(script)
    for reference in script.references:
        expression, used_as = expressions[reference.at], uses.get(reference.at, set())
        value = values.setdefault(expression.source, _Value(expression, f"__yamldag_{len(values) + 1}", set()))
        value.uses.update(used_as)
        slots[reference.at] = _Slot(value.variable, reference.quoting)
        if Use.CODE in used_as:
            warn_unless_quoted(expression, place)
    bind = _binder(list(_pieces(text, script, slots)), list(values.values()), exports)
    return _words_or(bind, expressions[0]) if text == HOLE else bind


def _words_or(as_script: Binder, whole: Expression) -> Binder:
    """A lone reference keeps its type, and a list is the words of a command."""
    return lambda scope: value if isinstance(value := whole.evaluate(scope), list) else as_script(scope)


def _positions(parts: Sequence[str | Expression]) -> Iterator[tuple[int, Expression]]:
    at = 0
    for part in parts:
        if not isinstance(part, str):
            yield at, part
        at += len(part) if isinstance(part, str) else len(HOLE)


def _pieces(text: str, script: Script, slots: dict[int, _Slot]) -> Iterator[str | _Slot]:
    edits = [*script.rewrites, *(Rewrite(at, at + 1, HOLE) for at in slots), Rewrite(len(text), len(text), "")]
    done = 0
    for edit in sorted(edits, key=lambda edit: edit.start):
        # A reference that has no slot stands in a comment.
        yield text[done : edit.start].replace(HOLE, "$<...>")
        yield slots[edit.start] if edit.text == HOLE else edit.text
        done = edit.end


def _binder(pieces: list[str | _Slot], values: list[_Value], exports: bool) -> Binder:
    code = "".join(piece if isinstance(piece, str) else piece.code for piece in pieces)
    if exports and values:
        code = f"export {' '.join(value.variable for value in values)}; {code}"

    def bind(scope: Scope) -> Bound:
        texts = {value.variable: value.text(scope) for value in values}
        shown = [piece if isinstance(piece, str) else piece.quoting.show(texts[piece.variable]) for piece in pieces]
        return Bound("".join(shown), {"code": code, "values": texts})

    return bind


def _refuse(problem: Unsafe, culprit: Expression | None, place: Place) -> Binder:
    if culprit:
        place.error("shell-unsafe", problem.message, problem.hint, word=f"$<{culprit.source}>", offset=culprit.offset)
    else:
        place.error("shell-syntax", problem.message, problem.hint)
    message = f"{problem.message}; {problem.hint}"

    def bind(scope: Scope) -> Bound:
        raise CallError("args", message)

    return bind


def warn_unless_quoted(expression: Expression, place: Place) -> None:
    """For a value that a second shell reads as code."""
    if QUOTED.search(expression.source):
        return
    spelling = f"$<{expression.source}>"
    operand = expression.source if expression.is_path else f"({expression.source})"
    place.warn(
        "shell-second-shell",
        f"{spelling} is read again as code (by eval, trap, sh -c, ssh or the like) without quote",
        f"write $<{operand} | quote>, outside any quotes that the second shell will see",
        word=spelling,
        offset=expression.offset,
    )
