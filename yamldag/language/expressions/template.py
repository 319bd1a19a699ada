"""Parses a Jinja template and the files that it includes."""

import re
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from yamldag.core.values import Scope
from yamldag.language.expressions.errors import CodeError, ExpressionError, unknown_function
from yamldag.language.expressions.names import RESERVED_ROOTS, IdRewriter, NameUse, SourceMap, restore_ids
from yamldag.language.expressions.paths import Read
from yamldag.language.expressions.scanner import template_to_jinja

if TYPE_CHECKING:
    from yamldag.language.jinja.parsing import Analysis, Include

MAIN = ""
DECLARATION = re.compile(r"\{%[-+]?\s*+(?:for\s([^%{]*?)\sin\b|set\s([^=%{]*)|(?:macro|call|with)\b([^%{]*))")
DECLARED_NAME = re.compile(r"(?<![\w.'\"-])\w++(?![.'\"-])")
# A file is visited once for each set of variables that it is included with.
MAX_FILE_VISITS = 10_000


@dataclass(frozen=True, slots=True)
class Template:
    """A parsed template. It holds no state, so threads and runs may share it."""

    reads: tuple[Read, ...]
    _codes: dict[str, str]
    _ids: tuple[str, ...]
    # For a read in an included file: the file's name, and the read with its offset in that file.
    included: dict[Read, tuple[str, Read]]

    def render(self, scope: Scope, *, html: bool) -> str:
        from yamldag.language.jinja.sandbox import render

        return render(MAIN, self._codes, self._ids, scope, html)


def parse_template(
    text: str,
    names: Container[str],
    *,
    load: Callable[[str], str] | None = None,
    variables: Container[str] = (),
) -> Template:
    """Parses a template. Raises ExpressionError.

    `names` holds the ids of the nodes in scope, and `variables` the keys of `vars`. `load` returns an included file's
    text.
    """
    return _TemplateParser(names, variables, load).parse(text)


@dataclass(frozen=True, slots=True)
class _TemplateFile:
    name: str
    code: str
    analysis: "Analysis"
    source_map: SourceMap
    # For an included file, the offset of the include in the main text that leads to it.
    entry: int | None


class _TemplateParser:
    def __init__(self, names: Container[str], variables: Container[str], load: Callable[[str], str] | None) -> None:
        self.outer = (names, variables, RESERVED_ROOTS)
        self.load = load
        self.declared = {"loop"}
        self.rewriter = IdRewriter(names, [variables, self.declared])
        self.files: dict[str, _TemplateFile] = {}
        self.included: dict[Read, tuple[str, Read]] = {}

    def parse(self, text: str) -> Template:
        uses = list(self._uses(self._add(MAIN, text, None)))
        # A name that `set` assigns in one branch or in another file counts as a read only if the scope also has it.
        assigned = {name for file in self.files.values() for name in file.analysis.assigned}
        reads = [self._read(file, use) for file, use in uses if use.root not in assigned or self._is_outer(use)]
        codes = {name: file.code for name, file in self.files.items()}
        return Template(tuple(dict.fromkeys(reads)), codes, self.rewriter.ids, self.included)

    def _is_outer(self, use: NameUse) -> bool:
        root = restore_ids(use.root, self.rewriter.ids)
        return not use.called and any(root in group for group in self.outer)

    def _read(self, file: _TemplateFile, use: NameUse) -> Read:
        if use.called:
            with _locating_errors(file.name, file.source_map, file.entry):
                raise unknown_function(use.root, use.line)
        read = file.source_map.read(use)
        if file.entry is None:
            return read
        self.included.setdefault(read._replace(offset=file.entry), (file.name, read))
        return read._replace(offset=file.entry)

    def _uses(self, main: _TemplateFile) -> Iterator[tuple[_TemplateFile, NameUse]]:
        """Yields the free names of every file, except those that the including file binds."""
        waiting = deque([(main, frozenset[str]())])
        seen = set()
        while waiting:
            file, bound = waiting.popleft()
            yield from ((file, use) for use in file.analysis.uses if use.root not in bound)
            for include in file.analysis.includes:
                included, inner = self._included(file, include), bound | include.bound
                if included and (included.name, inner) not in seen:
                    seen.add((included.name, inner))
                    waiting.append((included, inner))
            if len(seen) > MAX_FILE_VISITS:
                raise ExpressionError("bad-template", "the template includes too many files", "include fewer")

    def _included(self, parent: _TemplateFile, include: "Include") -> _TemplateFile | None:
        if include.name in self.files:
            return self.files[include.name]
        with _locating_errors(parent.name, parent.source_map, parent.entry):
            text = self._fetch(include)
        entry = parent.source_map.offset(include.line, include.name) if parent.entry is None else parent.entry
        return None if text is None else self._add(include.name, text, entry)

    def _fetch(self, include: "Include") -> str | None:
        problem = f"can't include '{include.name}'"
        if self.load is None:
            hint = "keep the template in a file, or paste the other's text in"
            raise CodeError("bad-template", f"{problem} here", hint, include.name, include.line)
        try:
            return self.load(include.name)
        except (OSError, ValueError) as error:
            if include.optional and isinstance(error, FileNotFoundError):
                return None
            cause = getattr(error, "strerror", None) or error
            raise CodeError("bad-template", f"{problem}: {cause}", None, include.name, include.line) from None

    def _add(self, name: str, text: str, entry: int | None) -> _TemplateFile:
        from yamldag.language.jinja.parsing import analyze_template

        for declaration in DECLARATION.findall(text):
            self.declared.update(DECLARED_NAME.findall("".join(declaration)))
        source_map = SourceMap(text, ())
        with _locating_errors(name, source_map, entry):
            code = template_to_jinja(text, self.rewriter.rewrite)
            source_map.ids = self.rewriter.ids
            self.files[name] = _TemplateFile(name, code, analyze_template(code), source_map, entry)
        return self.files[name]


@contextmanager
def _locating_errors(name: str, source_map: SourceMap, entry: int | None) -> Iterator[None]:
    """Locates an error in the main text. An error in an included file also names that file and line."""
    try:
        with source_map.locating():
            yield
    except ExpressionError as error:
        if entry is None:
            raise
        line = source_map.text.count("\n", 0, error.offset) + 1
        outer = ExpressionError(error.code, f"{name}, line {line}: {error.message}", error.hint, name, entry)
        outer.included = name, error
        raise outer from None
