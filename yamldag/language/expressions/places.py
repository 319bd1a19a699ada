"""Carries what Jinja found in rewritten code back to the text that the user wrote."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from yamldag.language.expressions.errors import ExpressionError, Mistake
from yamldag.language.expressions.names import restore
from yamldag.language.expressions.paths import Key, Read

LINE_BREAK = re.compile(r"\r\n?|\n")
# How far past a line's start a word is looked for, so that one huge line costs no more than many short ones.
REACH = 10_000


class Use(NamedTuple):
    """A free name in rewritten code."""

    root: str
    keys: tuple[Key, ...]
    guarded: bool
    line: int
    called: bool = False
    is_tested: bool = False


class Places:
    """Rewriting keeps every line, so a word is looked for from the start of its line."""

    def __init__(self, text: str, ids: Sequence[str], start: int = 0) -> None:
        self.text = text
        self.ids = ids
        self.start = start
        self.lines = [0, *(found.end() for found in LINE_BREAK.finditer(text))]

    def offset(self, line: int, *spellings: str) -> int:
        start = self.lines[min(line, len(self.lines)) - 1]
        found = (self.text.find(word, start, start + REACH) for word in spellings)
        return self.start + next((at for at in found if at >= 0), start)

    def read(self, use: Use) -> Read:
        root = restore(use.root, self.ids)
        whole = ".".join(map(str, (root, *use.keys)))
        return Read((root, *use.keys), use.guarded, self.offset(use.line, whole, f"{root}.", root), use.is_tested)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turn a Mistake into an error with a place in the text."""
        try:
            yield
        except Mistake as found:
            word, message = restore(found.word, self.ids), restore(str(found), self.ids)
            hint = found.hint and restore(found.hint, self.ids)
            raise ExpressionError(found.code, message, hint, word, self.offset(found.line, word)) from None
