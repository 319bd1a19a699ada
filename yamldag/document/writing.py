"""Tidy YAML that our own reader gives back exactly: block style, and quotes only where they are needed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from yamldag.core.values import Spelled
from yamldag.document.scalars import BOOLEAN_TEXT, DECIMAL, WORDS

INDENT = 2
LONGEST_INLINE_LIST = 80
PLAIN = re.compile(r"(?:[\w$/(]|\.\.?/)(?:(?!: | #).)*(?<![ :])")
WORD = re.compile(r"\w[\w./-]*")
# Other YAML readers take more for numbers and dates than ours does.
NUMBER_LIKE = re.compile(r"\d[\d_:.eETZ +-]*|0[xob]\w+")


def dump(value: Any) -> str:
    """A whole file."""
    lines = block_lines(value) if _is_nested(value) else [inline(value)]
    return "".join(f"{line}\n" for line in lines)


def block_lines(collection: dict[str, Any] | list[Any], step: int = INDENT) -> Iterator[str]:
    if isinstance(collection, dict):
        for key, value in collection.items():
            head, *rest = value_lines(value, step)
            yield from (f"{_text(key, PLAIN)}:{head}", *rest)
        return
    for item in collection:
        if _is_nested(item):
            first, *rest = block_lines(item, step)
            yield from (f"- {first}", *indented(rest, 2))
        else:
            head, *rest = value_lines(item, step)
            yield from (f"-{head}", *rest)


def value_lines(value: Any, step: int = INDENT) -> list[str]:
    """What follows a key's colon, then the lines below it."""
    if _is_nested(value):
        return ["", *indented(list(block_lines(value, step)), step)]
    if not isinstance(value, str):
        return [f" {inline(value)}"]
    if _fits_literal_block(value):
        return [" |" if value.endswith("\n") else " |-", *indented(value.splitlines(), step)]
    return [f" {_text(value, PLAIN)}"]


def indented(lines: list[str], columns: int) -> list[str]:
    return [" " * columns + line if line else "" for line in lines]


def inline(value: Any, *, sort: bool = False) -> str:
    """On one line, and safe inside brackets."""
    if isinstance(value, dict):
        keys = sorted(value) if sort else value
        return "{" + ", ".join(f"{inline(key)}: {inline(value[key], sort=sort)}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(each, sort=sort) for each in value) + "]"
    if isinstance(value, str):
        return _text(value, WORD)
    return _decimal(value) if isinstance(value, float) else json.dumps(value)


def same(one: Any, other: Any) -> bool:
    """The order of keys means nothing, while 1, true and a decimal's spelling all differ."""
    return bool(one == other) and inline(one, sort=True) == inline(other, sort=True)


def _is_nested(value: Any) -> bool:
    if isinstance(value, list):
        are_words = all(WORD.fullmatch(str(each)) for each in value)
        return not are_words or len(inline(value)) > LONGEST_INLINE_LIST
    return isinstance(value, dict) and bool(value)


def _fits_literal_block(text: str) -> bool:
    lines = text.removesuffix("\n").split("\n")
    return "\n" in text and all(map(str.isprintable, lines)) and bool(lines[0][:1].strip() and lines[-1].strip())


def _text(text: str, plain: re.Pattern[str]) -> str:
    if not text.isprintable():
        escaped = json.dumps(text, ensure_ascii=False)
        return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped)
    is_other_type = text in WORDS or text.lower() in BOOLEAN_TEXT or NUMBER_LIKE.fullmatch(text)
    return text if plain.fullmatch(text) and not is_other_type else "'" + text.replace("'", "''") + "'"


def _decimal(number: float) -> str:
    if isinstance(number, Spelled) and DECIMAL.fullmatch(number.text):
        return number.text
    text = float.__repr__(number)
    return text if "." in text else text.replace("e", ".0e")
