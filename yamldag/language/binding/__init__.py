"""How references are bound into each kind of text, so that data never becomes code.

Each syntax is written once: it reports what it can't make safe, and gives the binder that the run uses.
"""

import html
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from yamldag.core.tool import SyntaxName
from yamldag.core.values import Binder, Constant, ParameterizedText, Scope
from yamldag.language.document.document import Place
from yamldag.language.expressions import Expression, ExpressionError, Part, Read, parse_condition

# What a syntax needs to know of the place where its text is written.


class BindingScope(Protocol):
    @property
    def node_ids(self) -> Collection[str]: ...

    @property
    def folder(self) -> Path: ...

    @property
    def broken(self) -> Binder:
        """Stands for text that had an error, so that validation goes on."""

    def parse(self, text: str, place: Place) -> list[Part]:
        """Split text into literals and references, and take note of what they read."""

    def reference(self, reads: Iterable[Read], place: Place, expression: Expression | None = None) -> None:
        """Check that the names mean something here, and keep them: a node's name makes an edge."""

    def means(self, name: str) -> bool: ...

    def settled_names(self) -> list[Read]:
        """What may be read without making a new edge."""

    def place_in(self, path: Path, asker: Place) -> Place:
        """For what is wrong inside a file that `read_file` has read."""

    def read_file(self, path: Path) -> str:
        """Read a file as one of the run's sources. Raises InvalidWorkflow."""


__all__ = ["SCANNED_WITHOUT_REFERENCES", "BindingScope", "compile_condition", "compile_text"]

# These are code even when they hold no `$<`.
SCANNED_WITHOUT_REFERENCES = frozenset({"template", "template_file", "condition"})


def compile_text(
    text: str, syntax: SyntaxName, place: Place, compile_scope: BindingScope, siblings: Mapping[str, Any]
) -> Binder:
    """`siblings` are the other arguments of the call, as written."""
    try:
        if syntax == "condition":
            return _claim(compile_condition(text, place, compile_scope), text)
        if syntax in SCANNED_WITHOUT_REFERENCES:
            from yamldag.language.binding.template import compile_template, compile_template_file

            return (compile_template if syntax == "template" else compile_template_file)(
                text, place, compile_scope, siblings
            )
        return _compile_parts(compile_scope.parse(text, place), syntax, place)
    except ExpressionError as problem:
        place.error(problem.code, problem.message, problem.hint, highlight=problem.word, offset=problem.offset)
        return compile_scope.broken


def compile_condition(text: str, place: Place, compile_scope: BindingScope) -> Expression:
    try:
        expression = parse_condition(text, compile_scope.node_ids)
    except ExpressionError as problem:
        place.error(problem.code, problem.message, problem.hint, highlight=problem.word, offset=problem.offset)
        return parse_condition("false", ())
    compile_scope.reference(expression.reads, place, expression)
    return expression


def _compile_parts(parts: list[Part], syntax: SyntaxName, place: Place) -> Binder:
    if all(isinstance(part, str) for part in parts):
        return Constant("".join(map(str, parts)))
    if syntax == "literal":
        place.error("not-literal", "this argument can't hold a reference", "write the value out", highlight="$<")
    # Each syntax is imported when it is first used, to keep start-up short.
    if syntax == "shell":
        from yamldag.language.shell.binding import compile_script

        return compile_script(parts, place)
    if syntax == "sql":
        from yamldag.language.binding.sql import compile_query

        return compile_query(parts, place)
    if syntax in ("url", "path"):
        from yamldag.language.binding.path import compile_path
        from yamldag.language.binding.url import compile_url

        return compile_url(parts, place) if syntax == "url" else compile_path(parts, place)
    if len(parts) == 1 and isinstance(parts[0], Expression):
        return parts[0].evaluate_lazily if syntax == "stream" else parts[0].evaluate
    write = html.escape if syntax == "html" else str
    return lambda scope: "".join([part if isinstance(part, str) else write(part.text(scope)) for part in parts])


def _claim(expression: Expression, text: str) -> Binder:
    def bind(scope: Scope) -> ParameterizedText:
        return ParameterizedText(text, {"holds": expression.holds(scope)})

    return bind
