"""Diagnostics and refusals, as a person reads them."""

import sys
import unicodedata
from collections.abc import Iterable
from typing import TextIO

from yamldag.cli.terminal import Paint, printable
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused

COLOURS = {"error": "red", "warning": "yellow"}


def show_refusal(refusal: Refused) -> None:
    if isinstance(refusal, InvalidWorkflow):
        show_diagnostics(refusal.diagnostics, sys.stderr)
    else:
        sys.stderr.write(f"{Paint(sys.stderr)('error', 'red', bold=True)}: {printable(str(refusal))}\n")


def show_diagnostics(diagnostics: Iterable[Diagnostic], stream: TextIO) -> None:
    paint = Paint(stream)
    stream.write("".join(_render(each, paint) for each in diagnostics))


def _render(found: Diagnostic, paint: Paint) -> str:
    colour = COLOURS[found.severity]
    place = paint(f"{found.file}:{found.line}:{found.column}:", bold=True)
    lines = [f"{place} {paint(f'{found.severity}:', colour, bold=True)} {printable(found.message)} [{found.code}]"]
    margin = " " * (len(str(found.line)) + 2)
    if found.source_line.strip():
        text = found.source_line.replace("\t", " ")
        before, word = text[: found.column - 1], text[found.column - 1 :][: found.width]
        lines.append(paint(f"  {found.line} | ", dim=True) + printable(text))
        if found.column <= len(text) + 1:
            marker = " " * _cells(printable(before)) + paint("^" * max(1, _cells(word)), colour, bold=True)
            lines.append(paint(f"{margin} | ", dim=True) + marker)
    if found.hint:
        lines.append(f"{margin} {paint('hint:', 'cyan')} {printable(found.hint)}")
    return "\n".join(lines) + "\n"


def _cells(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
