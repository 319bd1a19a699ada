"""Exact arithmetic and rounding for expressions."""

import decimal
import operator
from collections.abc import Callable
from decimal import Decimal

from yamldag.core.numbers import MAX_DIGITS, MAX_INTEGER_BITS, Number, canonical_text, exact

TOO_MANY_DIGITS = f"the number is too large: the limit is about {MAX_DIGITS:,} digits"
# The thread's own decimal context is never used: it has only 28 digits, and a user's code may change it.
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
    """Returns the number in its normal form, which is never a negative zero."""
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
