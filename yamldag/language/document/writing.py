"""Writes YAML in block style, with quotes only where our reader or a YAML 1.1 reader needs them."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from yamldag.core.json_text import write_json
from yamldag.core.values import to_text
from yamldag.language.document.builder import BOOLEAN_TEXT, WORDS

INDENT = 2
LONGEST_INLINE_LIST = 80
LONGEST_KEY = 250  # Readers look at most 1,024 bytes ahead for the colon.
PLAIN = re.compile(r"(?:[\w$/(]|\.\.?/)(?:(?!: | #).)*(?<![ :])")
WORD = re.compile(r"\w[\w./-]*")
# Other YAML readers treat more text as numbers and dates than ours does.
NUMBER_LIKE = re.compile(r"\d[\d_:.eETZ +-]*|0[xob]\w+")
# Some YAML 1.1 readers treat y and n as booleans.
PLAIN_IN_DATA = re.compile(rf"(?![ynYN]\Z){PLAIN.pattern}")


def dump(value: Any, *, as_data: bool = False) -> str:
    """Returns a value as the text of a YAML file. Raises TypeError for bytes.

    `as_data` selects the layout of `to_yaml`: every list in block style at its key's indentation, and no block scalars.
    """
    if _is_nested(value, as_data):
        return "".join(f"{line}\n" for line in block_lines(value, as_data=as_data))
    return f"{_text(value, PLAIN_IN_DATA) if as_data and isinstance(value, str) else inline(value)}\n"


def block_lines(collection: dict[str, Any] | list[Any], step: int = INDENT, as_data: bool = False) -> Iterator[str]:
    if isinstance(collection, dict):
        for key, value in collection.items():
            head, *rest = value_lines(value, step, as_data)
            name = _text(key, PLAIN_IN_DATA if as_data else PLAIN)
            yield from (f"{name}:{head}",) if len(name) <= LONGEST_KEY else (f"? {name}", f":{head}")
            yield from rest
        return
    for item in collection:
        if _is_nested(item, as_data):
            first, *rest = block_lines(item, step, as_data)
            yield from (f"- {first}", *indented(rest, 2))
        else:
            head, *rest = value_lines(item, step, as_data)
            yield from (f"-{head}", *rest)


def value_lines(value: Any, step: int = INDENT, as_data: bool = False) -> list[str]:
    """Returns the text after a key's colon, followed by the lines below it."""
    if _is_nested(value, as_data):
        columns = 0 if as_data and isinstance(value, list) else step
        return ["", *indented(list(block_lines(value, step, as_data)), columns)]
    if not isinstance(value, str):
        return [f" {inline(value)}"]
    if not as_data and _fits_literal_block(value):
        return [" |" if value.endswith("\n") else " |-", *indented(value.splitlines(), step)]
    return [f" {_text(value, PLAIN_IN_DATA if as_data else PLAIN)}"]


def indented(lines: list[str], columns: int) -> list[str]:
    return [" " * columns + line if line else "" for line in lines]


def inline(value: Any, *, sort: bool = False) -> str:
    """Returns a value in flow style, on one line."""
    if isinstance(value, dict):
        keys = sorted(value) if sort else value
        return "{" + ", ".join(f"{inline(key)}: {inline(value[key], sort=sort)}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(each, sort=sort) for each in value) + "]"
    if isinstance(value, str):
        return _text(value, WORD)
    return to_text(value) if isinstance(value, Decimal) else write_json(value)


def same(one: Any, other: Any) -> bool:
    """Whether two values are written alike, apart from key order. So 1, 1.0 and true all differ."""
    return bool(one == other) and inline(one, sort=True) == inline(other, sort=True)


def _is_nested(value: Any, as_data: bool) -> bool:
    if isinstance(value, list) and not as_data:
        are_words = all(WORD.fullmatch(str(each)) for each in value)
        return not are_words or len(inline(value)) > LONGEST_INLINE_LIST
    return isinstance(value, dict | list) and bool(value)


def _fits_literal_block(text: str) -> bool:
    lines = text.removesuffix("\n").split("\n")
    return "\n" in text and all(map(str.isprintable, lines)) and bool(lines[0][:1].strip() and lines[-1].strip())


def _text(text: str, plain: re.Pattern[str]) -> str:
    if not text.isprintable():
        escaped = write_json(text)
        return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped)
    is_other_type = text in WORDS or text.lower() in BOOLEAN_TEXT or NUMBER_LIKE.fullmatch(text)
    return text if plain.fullmatch(text) and not is_other_type else "'" + text.replace("'", "''") + "'"
