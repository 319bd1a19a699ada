"""What unquoted text means. Only text that can be written back exactly as typed becomes a number."""

import re
from typing import Any

from yamldag.core.numbers import MAX_DIGITS, Number, Spelled, number_text, read_decimal, read_number

WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
NUMBER_STARTS = frozenset("-.0123456789")
INTEGER = re.compile(r"0|-?[1-9][0-9]*")
DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?")
BOOLEAN_TEXT = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def plain_scalar(text: str) -> Any:
    if text[:1] not in NUMBER_STARTS:
        return WORDS.get(text, text)
    if len(text) > MAX_DIGITS:
        return text
    if INTEGER.fullmatch(text):
        return int(text)
    return _decimal(text) if DECIMAL.fullmatch(text) else text


def json_scalar(text: str) -> Any:
    """As `plain_scalar`, but for JSON, where `1e3` and `-0` are numbers too."""
    number = read_number(text)
    return plain_scalar(text) if number is None else number


def _decimal(text: str) -> Number | str:
    try:
        number = read_decimal(text)
    except ValueError:
        return text
    return number if number_text(number) == text else Spelled(text)


def boolean_from(text: str) -> bool | None:
    """The boolean that text stands for where a schema wants one."""
    return BOOLEAN_TEXT.get(text.strip().lower())


def integer_from(text: str) -> int | None:
    """The whole number that text stands for where a schema wants one: `5.0` and `1e3` pass."""
    number = read_number(text)
    return int(number) if number is not None and number == int(number) else None
