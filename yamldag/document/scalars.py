"""What unquoted text means. Only text that can be written back exactly as typed becomes a number."""

import math
import re
from typing import Any

from yamldag.core.values import Spelled

WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
LONGEST_NUMBER = 4000
NUMBER_STARTS = frozenset("-.0123456789")
INTEGER = re.compile(r"0|-?[1-9][0-9]*")
DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?")
NUMERIC_TEXT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
BOOLEAN_TEXT = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def plain_scalar(text: str) -> Any:
    if text[:1] not in NUMBER_STARTS:
        return WORDS.get(text, text)
    if len(text) > LONGEST_NUMBER:
        return text
    if INTEGER.fullmatch(text):
        return int(text)
    return decimal(text) if DECIMAL.fullmatch(text) else text


def json_scalar(text: str) -> Any:
    """As `plain_scalar`, but for JSON, where `1e3` and `-0` are numbers too."""
    value = plain_scalar(text)
    return decimal(text) if isinstance(value, str) and len(text) <= LONGEST_NUMBER else value


def decimal(text: str) -> float | str:
    number = float(text)
    if not math.isfinite(number):
        return text
    return number if repr(number) == text else Spelled(text)


def boolean_from(text: str) -> bool | None:
    """The boolean that text stands for where a schema wants one."""
    return BOOLEAN_TEXT.get(text.strip().lower())


def number_from(text: str) -> int | float | None:
    """The number that text stands for where a schema wants one."""
    text = text.strip()
    if len(text) > LONGEST_NUMBER or not NUMERIC_TEXT.fullmatch(text):
        return None
    if text.lstrip("+-").isdigit():
        return int(text)
    number = float(text)
    return number if math.isfinite(number) else None


def integer_from(text: str) -> int | None:
    """As `number_from`, but exact, and never for a fraction: `5.0` and `1e3` pass."""
    number = number_from(text)
    if not isinstance(number, float):
        return number
    from decimal import Decimal

    exact = Decimal(text)
    return int(exact) if exact == int(exact) else None
