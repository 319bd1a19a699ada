"""Workflow files that are JSON, which libyaml reads slowly and not always rightly (surrogate pairs, tabs)."""

from collections.abc import Iterator
from typing import Any

import yaml

from yamldag.core.json_text import TOKEN, read_json


def load_document(text: str) -> tuple[Any, bool]:
    """The value of a file that is JSON, and whether it repeats a key. Raises ValueError for any other file."""
    repeats = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats
        result = dict(pairs)
        repeats = repeats or len(result) < len(pairs)
        return result

    return read_json(text, object_pairs_hook=mapping), repeats


def json_events(text: str) -> Iterator[Any]:
    """The events that a YAML parser would give for valid JSON."""
    yield yaml.DocumentStartEvent(_mark(0), _mark(0))
    for match in TOKEN.finditer(text):
        yield _event(match[0], _mark(match.start()), _mark(match.end()))


def _mark(index: int) -> Any:
    return yaml.Mark("", index, 0, 0, None, 0)


def _event(token: str, start: Any, end: Any) -> Any:
    if token == "{":
        return yaml.MappingStartEvent(None, None, True, start, end, flow_style=True)
    if token == "[":
        return yaml.SequenceStartEvent(None, None, True, start, end, flow_style=True)
    if token in ("}", "]"):
        return yaml.MappingEndEvent(start, end) if token == "}" else yaml.SequenceEndEvent(start, end)
    value, style = (read_json(token, check=False), '"') if token[0] == '"' else (token, "")
    return yaml.ScalarEvent(None, None, (True, False), value, start, end, style)
