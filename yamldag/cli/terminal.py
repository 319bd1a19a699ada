"""Colour, and text that is safe to show."""

import os
import re
import sys
from typing import Any, TextIO

import click

from yamldag.core.json_text import write_json

ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Each state has a sign too, so that colour is never the only cue.
LOOKS = {
    "success": ("✓", "green"),
    "succeeded": ("✓", "green"),
    "degraded": ("~", "yellow"),
    "partial_success": ("~", "yellow"),
    "failed": ("✗", "red"),
    "canceled": ("⊘", "magenta"),
    "skipped": ("-", "bright_black"),
    "waiting": ("?", "cyan"),
    "running": ("▸", "blue"),
    "pending": ("·", "bright_black"),
}


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Paint:
    """Styles text if the stream is a terminal that wants colour."""

    def __init__(self, stream: TextIO) -> None:
        self.on = is_terminal(stream) and not os.environ.get("NO_COLOR")

    def __call__(self, text: str, colour: str | None = None, **style: Any) -> str:
        return click.style(text, fg=colour, **style) if self.on else text

    def state(self, state: str, text: str | None = None) -> str:
        sign, colour = LOOKS[state]
        return self(f"{sign} {state if text is None else text}", colour)


def printable(text: str) -> str:
    """Text from a tool must not move the cursor or rewrite what a person is about to approve."""
    if text.isprintable():
        return text
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], ESCAPE_SEQUENCE.sub("", text))


def print_json(value: Any) -> None:
    # Indenting would make a large report several times larger and slower to write.
    sys.stdout.write(write_json(value, indent=2 if _is_small(value) else None) + "\n")


def _is_small(value: Any) -> bool:
    nodes = value.get("nodes") if isinstance(value, dict) else value
    return sys.stdout.isatty() or not isinstance(nodes, dict | list) or len(nodes) < 1000


# Plain columns, which suit both eyes and `grep`.


WIDEST = 48


def table(header: list[str], rows: list[list[str]]) -> str:
    every = [header, *rows]
    widths = [min(WIDEST, max(map(_width, column))) for column in zip(*every, strict=True)]
    return "".join(
        "  ".join([cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]).rstrip()
        + "\n"
        for row in every
    )


def _width(cell: str) -> int:
    return len(ESCAPE_SEQUENCE.sub("", cell) if "\x1b" in cell else cell)
