"""What reading a script finds in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from yamldag.syntax.shell.quoting import Quoting

# Stands for a reference in a script's text, and for any expansion in a word's. No script can hold one of its own.
HOLE = "\0"
NAME = "[A-Za-z_][A-Za-z0-9_]*"
# Outside a function, `$1` is what `set` was given, just as inside one it is what the function was given.
TOP_LEVEL = "set"


class Unsafe(Exception):
    """The script can't be given its values exactly. `at` is a position in its text."""

    def __init__(self, at: int, message: str, hint: str) -> None:
        super().__init__(message)
        self.at = at
        self.message = message
        self.hint = hint


@dataclass(frozen=True, slots=True)
class Reference:
    at: int
    quoting: Quoting
    function: str


@dataclass(frozen=True, slots=True, eq=False)
class Expansion:
    """Text that comes from a variable or from other words. If `altered`, only some part of them may arrive."""

    variable: str | None = None
    words: Sequence["Word"] = ()
    altered: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Word:
    """A word less its quotes. Each HOLE in `text` has its entry in `holes`."""

    text: str = ""
    holes: tuple[Reference | Expansion, ...] = ()
    # Of `name=(a b)`, whose text is `name=`.
    elements: tuple["Word", ...] | None = None

    def cut(self, start: int, end: int | None = None) -> Self:
        text = self.text[start:end]
        first = self.text.count(HOLE, 0, start)
        return type(self)(text, self.holes[first : first + text.count(HOLE)])

    def only_holes(self) -> Self:
        return type(self)(HOLE * len(self.holes), self.holes)


def whole(words: Sequence[Word]) -> Word:
    return Word(HOLE, (Expansion(words=words),))


def altered(words: Sequence[Word]) -> Word:
    return Word(HOLE, (Expansion(words=words, altered=True),))


def value_of(variable: str) -> Word:
    return Word(HOLE, (Expansion(variable),))


@dataclass(slots=True, eq=False)
class Command:
    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    # What is known to reach its standard input. A here-document is added once its body has been read.
    stdin: list[Word] = field(default_factory=list)
    # The standard input of the loop around it.
    loop_stdin: list[Word] | None = None

    def printed(self) -> list[Word]:
        """The words that it is known to write out."""
        name = self.words[0].text if self.words else ""
        if name == "cat" and len(self.words) == 1:
            return self.stdin
        if name == "printf" and len(self.words) > 1 and "%q" not in self.words[1].text:
            return self.words[1:]
        return self.words[1:] if name == "echo" else []


@dataclass(frozen=True, slots=True)
class Rewrite:
    start: int
    end: int
    text: str


@dataclass(slots=True)
class Script:
    references: list[Reference] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)
    # Uses that the grammar itself shows, whatever the command.
    arithmetic: list[Word] = field(default_factory=list)
    names: list[Word] = field(default_factory=list)
    prompts: list[Word] = field(default_factory=list)
    subscripts: list[tuple[str, Word]] = field(default_factory=list)
    assignments: list[tuple[str, Word]] = field(default_factory=list)
