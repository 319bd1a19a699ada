"""Exact numbers: how they are read, written and passed to Python code.

A number is an `int` if it has no decimal places, and otherwise a `decimal.Decimal`, which remembers its trailing
zeros. So text that `number_text` wrote always reads back as the same value of the same type. A `float` is only ever
a measured time, or a value on its way to or from Python code.
"""

import decimal
import math
import re
from decimal import Decimal
from typing import Any, Self, TypeGuard

Number = int | Decimal

MAX_DIGITS = 4000  # Python refuses to write much longer integers as text.
MAX_EXPONENT = 308  # So that a few characters can't expand to thousands of digits.
MIN_EXPONENT = -400
NUMERIC_TEXT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
MAX_INTEGER_BITS = 14_000


class Spelled(Decimal):
    """A decimal that a YAML file spells in an unusual way, such as `.5` or `1.5e3`. In text it keeps that spelling."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def is_number(value: object) -> TypeGuard[Number]:
    """Whether a value is a number. A boolean is not."""
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def read_number(text: str) -> Number | None:
    """Parses text such as `19.90`, `+7` or `5e-05`. Returns None if it is not a number."""
    text = text.strip()
    if len(text) > MAX_DIGITS or not NUMERIC_TEXT.fullmatch(text):
        return None
    if text.lstrip("+-").isdigit():
        return int(text)
    try:
        return read_decimal(text)
    except ValueError:
        return None


def read_decimal(text: str) -> Number:
    """Parses text that is known to be a number with a point or an exponent. Raises ValueError if out of range."""
    if len(text) > MAX_DIGITS:
        raise ValueError(f"the number has more than {MAX_DIGITS:,} digits")
    if "e" not in text and "E" not in text and text[-1] != ".":
        return Decimal(text)
    try:
        number = Decimal(text)
    except decimal.InvalidOperation:
        raise ValueError("the number's exponent is too large") from None
    if not MIN_EXPONENT <= number.adjusted() <= MAX_EXPONENT:
        raise ValueError(f"the number is too {'large' if number.adjusted() > 0 else 'small'}")
    return exact(number)


def exact(number: int | float | Decimal) -> Number:
    """Converts a number from Python code to an exact one. Raises ValueError for NaN, infinity and huge numbers.

    A float becomes the shortest decimal that rounds to it, so 0.1 stays 0.1.
    """
    if isinstance(number, int):
        return number
    if isinstance(number, float):
        if not math.isfinite(number):
            raise ValueError(f"{number} is not a JSON number")
        return read_decimal(float.__repr__(number))
    text = str(number)
    if "." in text and "E" not in text and "e" not in text and len(text) <= MAX_DIGITS:
        return number
    if not number.is_finite():
        raise ValueError(f"{number} is not a JSON number")
    exponent = int(number.as_tuple().exponent)
    if max(number.adjusted(), 0) + max(-exponent, 0) >= MAX_DIGITS:
        raise ValueError(f"the number has more than {MAX_DIGITS:,} digits")
    return number if exponent < 0 else int(number)


def number_text(number: int | float | Decimal) -> str:
    """Returns every digit of a number, with its trailing zeros and without an exponent."""
    if isinstance(number, float):
        number = exact(number)
    text = str(number)
    return format(number, "f") if "E" in text or "e" in text else text


def canonical_text(number: int | float | Decimal) -> str:
    """Returns text that is the same for equal numbers: 1.50 gives `1.5`, and 2.0 gives `2`."""
    text = number_text(number)
    return "0" if not number else text.rstrip("0").rstrip(".") if "." in text else text


def to_floats(value: Any) -> Any:
    """Returns a copy of a value with every decimal as a float, for Python functions and the Python API."""
    kind = type(value)
    if kind is dict:
        return {key: to_floats(each) for key, each in value.items()}
    if kind is list or isinstance(value, tuple):
        return [to_floats(each) for each in value]
    return float(value) if isinstance(value, Decimal) else value
