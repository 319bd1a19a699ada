"""Where the entries of a file stand in its very characters. Unlike `spans`, it follows no alias or merge."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from yamldag.language.document.json_text import json_events

KEEPS_BLANK_LINES = re.compile(r"(?:&\S+\s+)?[|>]\d?\+")


@dataclass(slots=True)
class Piece:
    """A value, from its anchor if it has one to its last character."""

    start: int
    end: int
    # Spread over lines by indentation: a block mapping, list or text.
    is_block: bool = False
    # Of a mapping: each key that is written in it, `<<` too.
    entries: dict[str, "Pair"] | None = None
    parts: list["Piece"] = field(default_factory=list)
    text: str = ""


@dataclass(slots=True)
class Pair:
    key: Piece
    value: Piece


def layout_of(text: str, is_json: bool) -> Piece:
    """The text must be one valid document."""
    events = json_events(text) if is_json else yaml.parse(text, yaml.CBaseLoader)
    return _piece(next(event for event in events if isinstance(event, yaml.NodeEvent)), events, text)


def _piece(event: Any, events: Iterator[Any], text: str) -> Piece:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, yaml.AliasEvent):
        return Piece(start, end)
    if isinstance(event, yaml.ScalarEvent):
        is_block = event.style in ("|", ">")
        return Piece(start, _end_of_block_text(text, start, end) if is_block else end, is_block, text=event.value or "")
    parts = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        parts.append(_piece(inner, events, text))
    closing: Any = inner
    # A block collection ends, for the parser, where the next thing starts: past any comments.
    end = closing.end_mark.index if event.flow_style else parts[-1].end
    piece = Piece(start, end, not event.flow_style, parts=parts)
    if isinstance(event, yaml.MappingStartEvent):
        piece.entries = {key.text: Pair(key, value) for key, value in zip(parts[::2], parts[1::2], strict=True)}
    return piece


def _end_of_block_text(text: str, start: int, end: int) -> int:
    written = text[start:end]
    kept = written.removesuffix("\n").removesuffix("\r") if KEEPS_BLANK_LINES.match(written) else written.rstrip()
    return start + len(kept)
