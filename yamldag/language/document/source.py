"""A file's text, and how an index in it becomes a line and a column."""

import re
from bisect import bisect_right
from functools import cached_property

from yamldag.core.diagnostics import Diagnostic, Severity
from yamldag.core.values import preview

LONGEST_SOURCE_LINE = 500


class Flaw(Exception):
    """Something wrong in a text, from the character `start` up to `end`."""

    def __init__(self, start: int, code: str, message: str, hint: str | None = None, *, end: int = 0) -> None:
        super().__init__(message)
        self.start = start
        self.end = end
        self.code = code
        self.message = message
        self.hint = hint


def tidy(text: str) -> str:
    """The text without a BOM and with plain line ends. Lines and columns stay what an editor shows."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class Source:
    def __init__(self, text: str, name: str) -> None:
        self.text = tidy(text)
        self.name = name

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def line_number(self, index: int) -> int:
        return bisect_right(self._line_starts, min(index, len(self.text)))

    def line_bounds(self, index: int) -> tuple[int, int]:
        """Where the line that holds `index` starts and ends."""
        number = self.line_number(index)
        return self._line_starts[number - 1], self._line_starts[number] - 1

    def diagnostic(self, flaw: Flaw, severity: Severity = "error") -> Diagnostic:
        start, end = self.line_bounds(flaw.start)
        shown_end = min(end, start + LONGEST_SOURCE_LINE)
        return Diagnostic(
            file=self.name,
            line=self.line_number(flaw.start),
            column=flaw.start - start + 1,
            severity=severity,
            code=flaw.code,
            message=flaw.message,
            hint=flaw.hint,
            # The column counts from the start of the line, so a place far into a very long one is not shown.
            source_line=self.text[start:shown_end] if flaw.start <= shown_end else "",
            width=max(1, min(flaw.end, shown_end) - flaw.start),
        )


# Where a part is inside a value.


KeyPath = tuple[str | int, ...]
LONGEST_KEY = 60


def path_text(at: KeyPath) -> str:
    """A path as messages write it, such as `orders[0].total`."""
    return "".join(map(_step_text, at)).removeprefix(".")


def _step_text(step: str | int) -> str:
    is_name = isinstance(step, str) and 0 < len(step) <= LONGEST_KEY and step.isprintable()
    return f".{step}" if is_name else f"[{preview(step)}]"
