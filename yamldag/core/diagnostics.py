"""What validation says about a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from yamldag.core.errors import Refused

Severity = Literal["error", "warning"]
LISTED_NAMES = 12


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

    # The cheap filter keeps a misspelling among 100,000 names quick.
    folded = word.casefold()
    near = {name.casefold(): name for name in known if abs(len(name) - len(word)) <= max(4, len(word) // 2)}
    matches = difflib.get_close_matches(folded, near, n=1, cutoff=likeness)
    return near[matches[0]] if matches else None


def listing(names: Iterable[str]) -> str:
    every = list(names)
    shown = ", ".join(every[:LISTED_NAMES])
    return f"{shown} and {len(every) - LISTED_NAMES} more" if len(every) > LISTED_NAMES else shown


def suggest(word: str, known: Iterable[str], what: str) -> str:
    """A hint for an unknown name. `what` is the plural, such as "nodes"."""
    names = list(known)
    if match := closest(word, names):
        return f"did you mean '{match}'?"
    return f"the {what} are: {listing(names)}" if names else f"there are no {what}"
