"""`<` and the filters that put values in order. Each refuses to put '9.50' after '100.00' because it is text."""

import operator
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from jinja2 import Environment, filters, pass_environment

from yamldag.core.numbers import Number, read_number
from yamldag.core.values import preview
from yamldag.language.expressions.errors import Fault

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}
# By the names that Jinja's syntax tree has for them.
COMPARISONS = ORDERINGS | {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda item, items: item in items,
    "notin": lambda item, items: item not in items,
}
FIX_FOR_LISTS = "make them numbers with | float, as in | map('float'), or give them `type: number` in `returns`"
FIX_FOR_SEPARATORS = "give a CSV column `type: number` in `returns`, or write 1234.5 with | replace and add | float"
THOUSANDS_COMMAS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
DECIMAL_COMMA = re.compile(r"[-+]?(?:[0-9]+|[0-9]{1,3}(?:[. ][0-9]{3})+),[0-9]+")


def compare(left: Any, name: str, right: Any, *more: Any) -> bool:
    """Work out `a < b <= c`, given as `a, "lt", b, "lteq", c`."""
    holds: bool = COMPARISONS[name](left, right)
    if isinstance(left, str | list) and name in ORDERINGS:
        _check(left, ORDERINGS[name], right, holds, "make them numbers with | float")
    return compare(right, *more) if holds and more else holds


def _check(left: Any, test: Callable[[Any, Any], Any], right: Any, as_text: bool, fix: str = FIX_FOR_LISTS) -> None:
    """Raise if the texts that decide a comparison look like numbers, and as numbers would decide it the other way."""
    while isinstance(left, list) and isinstance(right, list):
        left, right = next(((one, other) for one, other in zip(left, right, strict=False) if one != other), (0, 0))
    if not (isinstance(left, str) and isinstance(right, str)) or (one := _number_in(left)) is None:
        return
    if (other := _number_in(right)) is not None and test(one, other) != as_text:
        fix = FIX_FOR_SEPARATORS if "," in left + right else fix
        raise Fault(f"{preview(left)} and {preview(right)} are text, and as numbers have another order; {fix}")


def _number_in(text: str) -> Number | None:
    """Amounts from an export look like numbers too: `1,080.25`, `9,50`."""
    if "," not in text:
        return read_number(text)
    if THOUSANDS_COMMAS.fullmatch(text):
        return read_number(text.replace(",", ""))
    return read_number(re.sub("[. ]", "", text).replace(",", ".")) if DECIMAL_COMMA.fullmatch(text) else None


def _case(case_sensitive: bool) -> Callable[[Any], Any] | None:
    return None if case_sensitive else filters.ignore_case


def _sorted(items: list[Any], keys: list[Any], reverse: bool) -> list[Any]:
    order = sorted(range(len(items)), key=keys.__getitem__, reverse=bool(reverse))
    for before, after in pairwise(map(keys.__getitem__, order)):
        _check(before, operator.ge if reverse else operator.le, after, True)
    return [items[index] for index in order]


@pass_environment
def sort(
    environment: Environment, value: Any, reverse: bool = False, case_sensitive: bool = False, attribute: Any = None
) -> list[Any]:
    if attribute is None:
        keys = value if case_sensitive else list(map(filters.ignore_case, value))
    else:
        keys = list(map(filters.make_multi_attrgetter(environment, attribute, _case(case_sensitive)), value))
    return _sorted(value, keys, reverse)


def dictsort(value: Any, case_sensitive: bool = False, by: str = "key", reverse: bool = False) -> list[list[Any]]:
    """Keys are names, so only values are checked."""
    pairs = list(map(list, filters.do_dictsort(value, case_sensitive, by, reverse)))  # type: ignore[arg-type]
    for (_, before), (_, after) in pairwise(pairs if by == "value" else ()):
        _check(before, operator.ge if reverse else operator.le, after, True)
    return pairs


def extreme(pick: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The filter `min` or `max`."""

    @pass_environment
    def find(environment: Environment, value: Any, case_sensitive: bool = False, attribute: Any = None) -> Any:
        if not value:
            return environment.undefined("No aggregated item, sequence was empty.")
        keys = list(map(filters.make_attrgetter(environment, attribute, _case(case_sensitive)), value))
        index = pick(range(len(keys)), key=keys.__getitem__)
        for key in keys if isinstance(keys[index], str | list) else ():
            _check(keys[index], beats, key, True)
        return value[index]

    return find
