"""Jinja templates, with the files that they include."""

import re
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from yamldag.core.values import Scope
from yamldag.language.expressions.errors import ExpressionError, Mistake
from yamldag.language.expressions.hints import unknown_function
from yamldag.language.expressions.names import RESERVED_ROOTS, Places, Renamer, Use, restore
from yamldag.language.expressions.paths import Read
from yamldag.language.expressions.scanner import template_to_jinja

if TYPE_CHECKING:
    from yamldag.language.jinja.parsing import Include, Reading

MAIN = ""
DECLARATION = re.compile(r"\{%[-+]?\s*+(?:for\s([^%{]*?)\sin\b|set\s([^=%{]*)|(?:macro|call|with)\b([^%{]*))")
DECLARED_NAME = re.compile(r"(?<![\w.'\"-])\w++(?![.'\"-])")
# A file is read once for each set of variables that reaches it.
MOST_READINGS = 10_000


@dataclass(frozen=True, slots=True)
class Template:
    """A parsed template. It holds no state, so threads and runs may share it."""

    reads: tuple[Read, ...]
    _codes: dict[str, str]
    _ids: tuple[str, ...]
    # For a read in an included file: that file's name, and the read as placed in it.
    included: dict[Read, tuple[str, Read]]

    def render(self, scope: Scope, *, html: bool) -> str:
        from yamldag.language.jinja.running import render

        return render(MAIN, self._codes, self._ids, scope, html)


def parse_template(
    text: str,
    names: Container[str],
    *,
    load: Callable[[str], str] | None = None,
    variables: Container[str] = (),
) -> Template:
    """`names` holds the ids of the nodes in scope, and `variables` the keys of `vars`. `load` fetches a file's text."""
    return _Parser(names, variables, load).parse(text)


@dataclass(frozen=True, slots=True)
class _File:
    name: str
    code: str
    reading: "Reading"
    places: Places
    # For an included file, the place in the main text that leads to it.
    entry: int | None


class _Parser:
    def __init__(self, names: Container[str], variables: Container[str], load: Callable[[str], str] | None) -> None:
        self.outer = (names, variables, RESERVED_ROOTS)
        self.load = load
        self.declared = {"loop"}
        self.renamer = Renamer(names, [variables, self.declared])
        self.files: dict[str, _File] = {}
        self.included: dict[Read, tuple[str, Read]] = {}

    def parse(self, text: str) -> Template:
        uses = list(self._uses(self._add(MAIN, text, None)))
        # What `set` assigns in one branch, or in another file, is free only if the scope has that name too.
        assigned = {name for file in self.files.values() for name in file.reading.assigned}
        reads = [self._read(file, use) for file, use in uses if use.root not in assigned or self._is_outer(use)]
        codes = {name: file.code for name, file in self.files.items()}
        return Template(tuple(dict.fromkeys(reads)), codes, self.renamer.ids, self.included)

    def _is_outer(self, use: Use) -> bool:
        root = restore(use.root, self.renamer.ids)
        return not use.called and any(root in group for group in self.outer)

    def _read(self, file: _File, use: Use) -> Read:
        if use.called:
            with _blaming(file.name, file.places, file.entry):
                raise unknown_function(use.root, use.line)
        read = file.places.read(use)
        if file.entry is None:
            return read
        self.included.setdefault(read._replace(offset=file.entry), (file.name, read))
        return read._replace(offset=file.entry)

    def _uses(self, main: _File) -> Iterator[tuple[_File, Use]]:
        """The free names of every file, less the variables that whoever includes it has bound."""
        waiting = deque([(main, frozenset[str]())])
        seen = set()
        while waiting:
            file, bound = waiting.popleft()
            yield from ((file, use) for use in file.reading.uses if use.root not in bound)
            for include in file.reading.includes:
                included, inner = self._included(file, include), bound | include.bound
                if included and (included.name, inner) not in seen:
                    seen.add((included.name, inner))
                    waiting.append((included, inner))
            if len(seen) > MOST_READINGS:
                raise ExpressionError("bad-template", "the template includes too many files", "include fewer")

    def _included(self, parent: _File, include: "Include") -> _File | None:
        if include.name in self.files:
            return self.files[include.name]
        with _blaming(parent.name, parent.places, parent.entry):
            text = self._fetch(include)
        entry = parent.places.offset(include.line, include.name) if parent.entry is None else parent.entry
        return None if text is None else self._add(include.name, text, entry)

    def _fetch(self, include: "Include") -> str | None:
        problem = f"can't include '{include.name}'"
        if self.load is None:
            hint = "keep the template in a file, or paste the other's text in"
            raise Mistake("bad-template", f"{problem} here", hint, include.name, include.line)
        try:
            return self.load(include.name)
        except (OSError, ValueError) as error:
            if include.optional and isinstance(error, FileNotFoundError):
                return None
            cause = getattr(error, "strerror", None) or error
            raise Mistake("bad-template", f"{problem}: {cause}", None, include.name, include.line) from None

    def _add(self, name: str, text: str, entry: int | None) -> _File:
        from yamldag.language.jinja.parsing import read_template

        for declaration in DECLARATION.findall(text):
            self.declared.update(DECLARED_NAME.findall("".join(declaration)))
        places = Places(text, ())
        with _blaming(name, places, entry):
            code = template_to_jinja(text, self.renamer.rewrite)
            places.ids = self.renamer.ids
            self.files[name] = _File(name, code, read_template(code), places, entry)
        return self.files[name]


@contextmanager
def _blaming(name: str, places: Places, entry: int | None) -> Iterator[None]:
    """Place an error in the main text. One in an included file also names that file and its line."""
    try:
        with places.locating():
            yield
    except ExpressionError as error:
        if entry is None:
            raise
        line = places.text.count("\n", 0, error.offset) + 1
        outer = ExpressionError(error.code, f"{name}, line {line}: {error.message}", error.hint, name, entry)
        outer.included = name, error
        raise outer from None
