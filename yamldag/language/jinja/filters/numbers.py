"""Filters that give numbers. Jinja's `int` and `float` would give 0 for anything that they can't read."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from yamldag.core.numbers import Number, read_number
from yamldag.core.values import preview
from yamldag.language.expressions.errors import Fault
from yamldag.language.expressions.paths import NOTHING
from yamldag.language.jinja.arithmetic import ROUNDING_METHODS, calculate, round_number
from yamldag.language.jinja.operations import Filter, as_number, borrow, signed

MOST_PLACES = 400


def _read(value: Any, base: int = 10) -> Number | None:
    if isinstance(value, Number):
        return value
    if isinstance(value, str) and base != 10:
        with suppress(ValueError):
            return int(value, base)
    elif isinstance(value, str):
        return read_number(value)
    return None


def _instead(name: str, value: Any, default: Any) -> Any:
    if default is NOTHING:
        raise Fault(f"{name} needs a number, but got {preview(value)}")
    return default


def to_int(value: Any, default: Any = NOTHING, base: int = 10) -> Any:
    number = _read(value, base)
    if number is None:
        return _instead("int", value, default)
    if number != int(number):
        raise Fault(f"int refuses the fraction {preview(value)}; round it first, as in | float | round | int")
    return int(number)


def to_float(value: Any, default: Any = NOTHING) -> Any:
    """Text keeps its digits, and an integer gains a place: '19.90' is 19.90 and 5 is 5.0."""
    number = _read(value)
    if number is None:
        return _instead("float", value, default)
    return calculate(value, "*", Decimal("1.0")) if isinstance(value, int) else number


def rounded(value: Any, precision: Any = 0, method: Any = "common") -> Number:
    if not -MOST_PLACES <= as_number(precision) <= MOST_PLACES:
        raise Fault(f"round is limited to {MOST_PLACES} places")
    if precision != int(precision):
        raise Fault(f"round takes a whole number of places, but got {preview(precision)}")
    if not isinstance(method, str) or method not in ROUNDING_METHODS:
        raise Fault(f"round has no method {preview(method)}; the methods are: {', '.join(ROUNDING_METHODS)}")
    return round_number(as_number(value), int(precision), method)


def absolute(value: Any) -> Number:
    return signed(value, "-" if as_number(value) < 0 else "+")


FILTERS: dict[str, Filter] = {
    "abs": absolute,
    "filesizeformat": borrow("filesizeformat", to_float),
    "float": to_float,
    "int": to_int,
    "round": rounded,
}
