"""A position in a script's text, and the record of what has been found so far."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from yamldag.language.shell.model import HOLE, TOP_LEVEL, Expansion, Reference, Rewrite, Script, Unsafe, Word
from yamldag.language.shell.quoting import Quoting

# Each level costs several of Python's frames.
DEEPEST = 50


class Cursor:
    def __init__(self, text: str, labels: Mapping[int, str]) -> None:
        self._labels = labels
        self.text = text
        self.at = 0
        self.end = len(text)
        self.script = Script()
        self.function = TOP_LEVEL
        self._depth = 0

    def peek(self) -> str:
        return self.text[self.at] if self.at < self.end else ""

    def sees(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at, self.end)

    def take(self, pattern: re.Pattern[str]) -> str:
        found = match[0] if (match := self.sees(pattern)) else ""
        self.at += len(found)
        return found

    def next(self) -> str:
        character = self.peek()
        self.at += len(character)
        return character

    def skip(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.at, self.end)
        self.at += len(literal) if found else 0
        return found

    def close(self, closer: str, opened_at: int) -> None:
        if not self.skip(closer):
            raise self.unclosed(closer, opened_at)

    def unclosed(self, closer: str, opened_at: int) -> Unsafe:
        line = self.text.count("\n", 0, opened_at) + 1
        message = f"what opens on line {line} of the script is never closed by {closer}"
        return Unsafe(opened_at, message, f"add the missing {closer}")

    def reference(self, at: int, quoting: Quoting) -> Reference:
        self.script.references.append(Reference(at, quoting, self.function, self._labels.get(at, "")))
        return self.script.references[-1]

    def rewrite(self, start: int, end: int, text: str) -> None:
        self.script.rewrites.append(Rewrite(start, end, text))

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > DEEPEST:
            raise Unsafe(self.at, f"the script nests more than {DEEPEST} levels deep", "move a part into a function")
        yield
        self._depth -= 1

    @contextmanager
    def within(self, start: int, end: int) -> Iterator[None]:
        """Read a stretch whose end bash finds before it looks inside, then come back."""
        outer = self.at, self.end
        self.at, self.end = start, end
        yield
        self.at, self.end = outer


class Draft:
    """A word that is being read."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._holes: list[Reference | Expansion] = []

    def add(self, piece: str | Word | Reference | Expansion) -> None:
        if isinstance(piece, str):
            self._texts.append(piece)
        elif isinstance(piece, Word):
            self._texts.append(piece.text)
            self._holes.extend(piece.holes)
        else:
            self._texts.append(HOLE)
            self._holes.append(piece)

    def word(self) -> Word:
        return Word("".join(self._texts), tuple(self._holes))
