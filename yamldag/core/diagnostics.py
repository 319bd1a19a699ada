"""The errors and warnings of validation, and helpers for their messages and "did you mean" hints."""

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
# These bound the time for one suggestion, since a file may have thousands of errors and thousands of names.
COMPARED_NAMES = 40
SCANNED_NAMES = 1000
LONGEST_EDITED = 100
NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-."


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """An error or warning at a place in a file. `width` is how much of `source_line` to underline."""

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
    """Sorts by place and removes duplicates, which come from an anchor or child workflow that is used twice."""
    return sorted(dict.fromkeys(diagnostics), key=lambda found: (found.file, found.line, found.column))


def closest(typed: str, known: Iterable[str], cutoff: float = 0.65) -> str | None:
    """Returns the known name that is most like the typed one, or None if none is close."""
    import difflib

    slack = max(4, len(typed) // 2)
    near = {name.casefold(): name for name in shortlist(typed, known) if abs(len(name) - len(typed)) <= slack}
    matches = difflib.get_close_matches(typed.casefold(), near, n=1, cutoff=cutoff)
    return near[matches[0]] if matches else None


def shortlist(typed: str, known: Iterable[str]) -> list[str]:
    """Returns the names that are worth a fuzzy comparison. Among very many, only those one edit away."""
    names = _indexed(known)
    if len(names) <= COMPARED_NAMES:
        return [*map(str, names)]
    edits = [name for name in _single_edits(typed) if name in names] if len(typed) <= LONGEST_EDITED else []
    if edits or len(names) > SCANNED_NAMES:
        return edits[:COMPARED_NAMES]
    letters = set(typed.casefold())
    return heapq.nsmallest(
        COMPARED_NAMES, map(str, names), key=lambda name: len(letters.symmetric_difference(name.casefold()))
    )


def _indexed(names: Iterable[str]) -> Collection[str]:
    return names if isinstance(names, Mapping | Set) else dict.fromkeys(names)


def _single_edits(typed: str) -> Iterator[str]:
    """Yields the name in other cases, and with one character dropped, swapped, changed or added."""
    yield from (typed, typed.lower(), typed.upper(), typed.title())
    characters = NAME_CHARACTERS if typed == typed.lower() else NAME_CHARACTERS + NAME_CHARACTERS.upper()
    for at in range(len(typed), -1, -1):
        head, tail = typed[:at], typed[at:]
        yield from (head + tail[1:], head + tail[1::-1] + tail[2:])
        yield from [head + character + rest for rest in (tail, tail[1:]) for character in characters]


def listing(names: Iterable[str]) -> str:
    """Joins names with commas, and shortens a long list."""
    every = names if isinstance(names, Collection) else list(names)
    shown = ", ".join(map(str, islice(every, LISTED_NAMES)))
    return f"{shown} and {len(every) - LISTED_NAMES} more" if len(every) > LISTED_NAMES else shown


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {plural(noun, count)}"


def suggest(typed: str, known: Iterable[str], what: str) -> str:
    """Returns a hint for an unknown name. `what` is a plural noun, such as "nodes"."""
    names = _indexed(known)
    if match := closest(typed, names):
        return f"did you mean '{match}'?"
    if len(names) > LISTED_CHOICES and what in LISTING_COMMANDS:
        return f"`{LISTING_COMMANDS[what]}` lists the {len(names):,} {what}"
    return f"the {what} are: {', '.join(map(str, names))}" if names else f"there are no {what}"
