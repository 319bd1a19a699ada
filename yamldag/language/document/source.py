"""Describes places for messages: an index in a text as a line and column, and a key path as text."""

import re
from bisect import bisect_right
from functools import cached_property

from yamldag.core.diagnostics import Diagnostic, Severity
from yamldag.core.values import preview

LONGEST_SOURCE_LINE = 500
LONGEST_KEY = 60
# The keys and indexes that lead to a part of a value.
KeyPath = tuple[str | int, ...]


class TextError(Exception):
    """An error in a text, from the index `start` up to `end`."""

    def __init__(self, start: int, code: str, message: str, hint: str | None = None, *, end: int = 0) -> None:
        super().__init__(message)
        self.start = start
        self.end = end
        self.code = code
        self.message = message
        self.hint = hint


def tidy(text: str) -> str:
    """Removes a BOM and normalizes line ends. Lines and columns stay as an editor shows them."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class Source:
    """A file's name and text."""

    def __init__(self, text: str, name: str) -> None:
        self.text = tidy(text)
        self.name = name

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def line_number(self, index: int) -> int:
        return bisect_right(self._line_starts, min(index, len(self.text)))

    def line_bounds(self, index: int) -> tuple[int, int]:
        """Returns the start and end of the line that holds `index`."""
        number = self.line_number(index)
        return self._line_starts[number - 1], self._line_starts[number] - 1

    def diagnostic(self, error: TextError, severity: Severity = "error") -> Diagnostic:
        start, end = self.line_bounds(error.start)
        shown_end = min(end, start + LONGEST_SOURCE_LINE)
        return Diagnostic(
            file=self.name,
            line=self.line_number(error.start),
            column=error.start - start + 1,
            severity=severity,
            code=error.code,
            message=error.message,
            hint=error.hint,
            # The column counts from the start of the line, so a place far into a very long one is not shown.
            source_line=self.text[start:shown_end] if error.start <= shown_end else "",
            width=max(1, min(error.end, shown_end) - error.start),
        )


def path_text(at: KeyPath) -> str:
    """Returns a path as messages write it, such as `orders[0].total`."""
    return "".join(map(_step_text, at)).removeprefix(".")


def _step_text(step: str | int) -> str:
    is_name = isinstance(step, str) and 0 < len(step) <= LONGEST_KEY and step.isprintable()
    return f".{step}" if is_name else f"[{preview(step)}]"
