"""Exact numbers: how they are read, written, calculated with, and handed to Python code.

A number is an `int` if it has no decimal places, and otherwise a `decimal.Decimal`, which remembers its trailing
zeros. So text that `number_text` wrote always reads back as the same value of the same type. A `float` is only ever
a measured time, or a value on its way to or from Python code.
"""

import decimal
import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Self, TypeGuard

Number = int | Decimal

MAX_DIGITS = 4000  # Python refuses to write much longer integers as text.
MAX_EXPONENT = 308  # Of a number written with one: a few characters must not stand for thousands of digits.
MIN_EXPONENT = -400
NUMERIC_TEXT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
MAX_INTEGER_BITS = 14_000
TOO_MANY_DIGITS = f"the number is too large: the limit is about {MAX_DIGITS:,} digits"

# Arithmetic never uses the thread's own context, which has 28 digits and which a user's code may change.
_TRAPS = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
_EXACT = decimal.Context(3000, decimal.ROUND_HALF_EVEN, -900, MAX_DIGITS - 1, traps=_TRAPS)
_DIVISION = decimal.Context(34, decimal.ROUND_HALF_EVEN, -3800, MAX_DIGITS - 1, traps=_TRAPS)
_ROUNDING = decimal.Context(decimal.MAX_PREC, decimal.ROUND_HALF_UP, decimal.MIN_EMIN, decimal.MAX_EMAX, traps=_TRAPS)
MAX_EXACT_POWER_DIGITS = 1000
ROUNDING_METHODS = {
    "common": decimal.ROUND_HALF_UP,
    "floor": decimal.ROUND_FLOOR,
    "ceil": decimal.ROUND_CEILING,
    "even": decimal.ROUND_HALF_EVEN,
}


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
    """The number that text such as `19.90`, `+7` or `5e-05` stands for, or None."""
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
    """Read text that is known to be a number with a point or an exponent. Raises ValueError if it is out of range."""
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
    """The number for one that a library or Python code gave. Raises ValueError for NaN, infinity and huge numbers.

    A float becomes the shortest decimal that stands for it, so 0.1 is 0.1.
    """
    if isinstance(number, int):
        return number
    if isinstance(number, float):
        if not math.isfinite(number):
            raise ValueError(f"{number} is no JSON number")
        return read_decimal(float.__repr__(number))
    text = str(number)
    if "." in text and "E" not in text and "e" not in text and len(text) <= MAX_DIGITS:
        return number
    if not number.is_finite():
        raise ValueError(f"{number} is no JSON number")
    exponent = int(number.as_tuple().exponent)
    if max(number.adjusted(), 0) + max(-exponent, 0) >= MAX_DIGITS:
        raise ValueError(f"the number has more than {MAX_DIGITS:,} digits")
    return number if exponent < 0 else int(number)


def number_text(number: int | float | Decimal) -> str:
    """Every digit of a number, with its trailing zeros and without an exponent."""
    if isinstance(number, float):
        number = exact(number)
    text = str(number)
    return format(number, "f") if "E" in text or "e" in text else text


def canonical_text(number: int | float | Decimal) -> str:
    """Text that is the same for equal numbers: 1.50 gives `1.5`, and 2.0 gives `2`."""
    text = number_text(number)
    return "0" if not number else text.rstrip("0").rstrip(".") if "." in text else text


def to_floats(value: Any) -> Any:
    """A copy of a value with a float for every decimal, as Python functions and the Python API's reports get it."""
    kind = type(value)
    if kind is dict:
        return {key: to_floats(each) for key, each in value.items()}
    if kind is list or isinstance(value, tuple):
        return [to_floats(each) for each in value]
    return float(value) if isinstance(value, Decimal) else value


def calculate(left: Number, sign: str, right: Number) -> Number:
    """Apply one of `+ - * / // % **`. Raises ZeroDivisionError, or ValueError if the result is no number."""
    if not right and sign in ("/", "//", "%"):
        raise ZeroDivisionError
    if isinstance(left, int) and isinstance(right, int) and sign in _INTEGER_OPERATIONS:
        return _bounded(_INTEGER_OPERATIONS[sign](left, right))
    try:
        return _result(_DECIMAL_OPERATIONS[sign](left, right))
    except (decimal.Overflow, decimal.InvalidOperation):
        raise ValueError(TOO_MANY_DIGITS) from None


def round_number(number: Number, places: int, method: str = "common") -> Number:
    """A number with exactly that many decimal places. The common method rounds halves away from zero."""
    return _result(_quantize(number, places, method))


def _quantize(number: Number, places: int, method: str = "common") -> Decimal:
    return Decimal(number).quantize(Decimal((0, (1,), -places)), ROUNDING_METHODS[method], _ROUNDING)


def printf_digits(number: Number, conversion: str, precision: int, keep_zeros: bool = False) -> str:
    """What `%f`, `%e` or `%g` writes, rounding as `round_number` does."""
    if conversion == "f":
        rounded = _quantize(number, precision)
        return format(rounded if rounded else rounded.copy_abs(), "f")
    digits = precision + 1 if conversion == "e" else max(precision, 1)
    rounded = _quantize(number, digits - 1 - Decimal(number).adjusted())
    exponent = rounded.adjusted() if rounded else 0
    if conversion == "g" and -4 <= exponent < digits:
        text, suffix = printf_digits(rounded, "f", digits - 1 - exponent), ""
    else:
        text, suffix = printf_digits(_ROUNDING.scaleb(rounded, -exponent), "f", digits - 1), f"e{exponent:+03}"
    return (canonical_text(Decimal(text)) if conversion == "g" and not keep_zeros else text) + suffix


def _bounded(number: int) -> int:
    if number.bit_length() > MAX_INTEGER_BITS:
        raise ValueError(TOO_MANY_DIGITS)
    return number


def _result(number: Number) -> Number:
    """No result is a negative zero: nobody owes -0.00."""
    if isinstance(number, int):
        return _bounded(number)
    return exact(number if number else number.copy_abs())


def _floor_divmod(left: Number, right: Number) -> tuple[Decimal, Decimal]:
    """Rounds down, as it does for integers. `Decimal` would round toward zero."""
    quotient, rest = _EXACT.divmod(left, right)
    if rest and (rest < 0) != (right < 0):
        return _EXACT.subtract(quotient, 1), _EXACT.add(rest, right)
    return quotient, rest


def _power(base: Number, exponent: Number) -> Number:
    """Exact for a whole exponent, unless the fraction would be very long. Otherwise as precise as a division."""
    if not exponent:
        return 1
    if not base and exponent < 0:
        raise ZeroDivisionError
    count = int(exponent)
    if count != exponent and base < 0:
        raise ValueError("the result is not a real number: a negative number has no fractional power")
    if count != exponent or count < 0:
        return _DIVISION.power(base, exponent)
    if isinstance(base, int):
        if base and (base.bit_length() - 1) * count > MAX_INTEGER_BITS:
            raise ValueError(TOO_MANY_DIGITS)
        return int(base**count)
    is_short = len(base.as_tuple().digits) * count <= MAX_EXACT_POWER_DIGITS
    return (_EXACT if is_short else _DIVISION).power(base, count)


_INTEGER_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_DECIMAL_OPERATIONS: dict[str, Callable[[Number, Number], Number]] = {
    "+": _EXACT.add,
    "-": _EXACT.subtract,
    "*": _EXACT.multiply,
    "/": _DIVISION.divide,
    "//": lambda left, right: _floor_divmod(left, right)[0],
    "%": lambda left, right: _floor_divmod(left, right)[1],
    "**": _power,
}
