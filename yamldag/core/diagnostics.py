"""What validation says about a file."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from yamldag.core.errors import Refused

Severity = Literal["error", "warning"]
LISTED_NAMES = 12
# A hint lists every valid name, unless there are more than this and a command lists them.
LISTED_CHOICES = 50
LISTING_COMMANDS = {"nodes": "yamldag graph"}
# A suggestion costs a bounded time, since a file may have thousands of errors and thousands of names.
COMPARED_NAMES = 40
SCANNED_NAMES = 1000
LONGEST_RETYPED = 100
NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-."


@dataclass(frozen=True, slots=True)
class Diagnostic:
    file: str
    line: int
    column: int
    severity: Severity
    code: str
    message: str
    hint: str | None = None
    source_line: str = ""
    width: int = 1

    def to_dict(self) -> dict[str, Any]:
        keys = ("file", "line", "column", "severity", "code", "message", "hint")
        return {key: getattr(self, key) for key in keys}

    def __str__(self) -> str:
        text = f"{self.file}:{self.line}:{self.column}: {self.severity}: {self.message} [{self.code}]"
        return f"{text}\n  hint: {self.hint}" if self.hint else text


class InvalidWorkflow(Refused):
    """A workflow, or a file that it needs, has errors. `diagnostics` holds them, with any warnings."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = in_reading_order(diagnostics)
        super().__init__("\n".join(map(str, self.diagnostics)))


def in_reading_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Sort by place, each once: an anchor or a child workflow that is used twice is checked twice."""
    return sorted(dict.fromkeys(diagnostics), key=lambda found: (found.file, found.line, found.column))


def closest(word: str, known: Iterable[str], likeness: float = 0.65) -> str | None:
    import difflib

    slack = max(4, len(word) // 2)
    near = {name.casefold(): name for name in shortlist(word, known) if abs(len(name) - len(word)) <= slack}
    matches = difflib.get_close_matches(word.casefold(), near, n=1, cutoff=likeness)
    return near[matches[0]] if matches else None


def shortlist(word: str, known: Iterable[str]) -> list[str]:
    """The few names that are worth comparing with a word. Of very many, only those that one slip explains."""
    names = _indexed(known)
    if len(names) <= COMPARED_NAMES:
        return [*map(str, names)]
    slips = [name for name in _retyped(word) if name in names] if len(word) <= LONGEST_RETYPED else []
    if slips or len(names) > SCANNED_NAMES:
        return slips[:COMPARED_NAMES]
    letters = set(word.casefold())
    return heapq.nsmallest(
        COMPARED_NAMES, map(str, names), key=lambda name: len(letters.symmetric_difference(name.casefold()))
    )


def _indexed(names: Iterable[str]) -> Collection[str]:
    return names if isinstance(names, Mapping | Set) else dict.fromkeys(names)


def _retyped(word: str) -> Iterator[str]:
    """The word in another case, or with one character dropped, swapped, changed or added."""
    yield from (word, word.lower(), word.upper(), word.title())
    characters = NAME_CHARACTERS if word == word.lower() else NAME_CHARACTERS + NAME_CHARACTERS.upper()
    for at in range(len(word), -1, -1):
        head, tail = word[:at], word[at:]
        yield from (head + tail[1:], head + tail[1::-1] + tail[2:])
        yield from [head + character + rest for rest in (tail, tail[1:]) for character in characters]


def listing(names: Iterable[str]) -> str:
    every = names if isinstance(names, Collection) else list(names)
    shown = ", ".join(map(str, islice(every, LISTED_NAMES)))
    return f"{shown} and {len(every) - LISTED_NAMES} more" if len(every) > LISTED_NAMES else shown


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {plural(noun, count)}"


def suggest(word: str, known: Iterable[str], what: str) -> str:
    """A hint for an unknown name. `what` is the plural, such as "nodes"."""
    names = _indexed(known)
    if match := closest(word, names):
        return f"did you mean '{match}'?"
    if len(names) > LISTED_CHOICES and what in LISTING_COMMANDS:
        return f"`{LISTING_COMMANDS[what]}` lists the {len(names):,} {what}"
    return f"the {what} are: {', '.join(map(str, names))}" if names else f"there are no {what}"
