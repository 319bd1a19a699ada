"""Filters that give numbers. Jinja's `int` and `float` would give 0 for anything that they can't read."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

from jinja2 import filters

from yamldag.core.values import preview
from yamldag.expressions.errors import Fault
from yamldag.expressions.jinja.data import finite
from yamldag.expressions.jinja.filters.borrowing import Filter, borrow
from yamldag.expressions.paths import NOTHING

DECIMAL = re.compile(r"\s*[-+]?(?:[0-9]{1,3000}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?\s*")
MOST_PLACES = 400


def _read(value: Any, base: int = 10) -> float | Decimal | None:
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and base != 10:
        with suppress(ValueError):
            return int(value, base)
    elif isinstance(value, str) and DECIMAL.fullmatch(value):
        return Decimal(value)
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
    number = _read(value)
    return _instead("float", value, default) if number is None else finite(float(number))


def as_number(value: Any) -> float:
    if not isinstance(value, int | float):
        raise Fault(f"a number is needed, but got {preview(value)}; convert text with | int or | float")
    return value


def rounded(value: Any, precision: int = 0, method: Literal["common", "ceil", "floor"] = "common") -> Any:
    if abs(as_number(precision)) > MOST_PLACES:
        raise Fault(f"round is limited to {MOST_PLACES} places")
    return finite(filters.do_round(as_number(value), precision, method))


FILTERS: dict[str, Filter] = {
    "abs": borrow("abs", as_number),
    "filesizeformat": borrow("filesizeformat", to_float),
    "float": to_float,
    "int": to_int,
    "round": rounded,
}
