"""Tests, and `matches`, which is a filter too."""

import math
import re
import time
from decimal import Decimal
from functools import lru_cache
from typing import Any, cast

from jinja2.tests import TESTS as JINJA_TESTS

from yamldag.core.values import kind_of
from yamldag.language.expressions.errors import Fault
from yamldag.language.jinja.operations import Filter, as_number, calculate, compare, searched
from yamldag.language.jinja.values import ITEMS_IN_A_STEP, MISSING, spend, text_of

KEPT = (
    *("boolean", "false", "true", "none", "integer", "number", "string", "mapping", "iterable", "sequence"),
    *("lower", "upper", "sameas", "escaped", "==", "eq", "equalto", "!=", "ne"),
)
ORDERINGS = {
    "gt": (">", "gt", "greaterthan"),
    "gteq": (">=", "ge"),
    "lt": ("<", "lt", "lessthan"),
    "lteq": ("<=", "le"),
}
MATCH_SECONDS = 1.0
CHARACTERS_IN_A_SECOND = 10_000_000
STEPS_IN_A_SECOND = 1_000_000
LONGEST_PATTERN = 100_000
REPEAT = re.compile(r"(\)\s*)?\{([0-9]{1,12})")


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> Any:
    """The `regex` package can be given a deadline, which `re` can't. It writes counted repeats out in full."""
    import regex

    repeats = [(bool(group), max(int(count), 1)) for group, count in REPEAT.findall(pattern)]
    longest = max((count for group, count in repeats if not group), default=1)
    if len(pattern) + longest * math.prod(count for group, count in repeats if group) > LONGEST_PATTERN:
        raise Fault(f"the pattern is too large: with its repeats written out, the limit is {LONGEST_PATTERN:,}")
    try:
        return regex.compile(pattern, cache_pattern=False)
    except regex.error as error:
        raise Fault(f"the pattern is no regular expression: {error}") from None


def matches(value: Any, pattern: Any) -> bool:
    """Whether a regular expression is found anywhere in the text."""
    if not isinstance(pattern, str):
        raise Fault(f"matches needs its pattern as text, but got {kind_of(pattern)}")
    text, compiled = text_of(value), _compiled(str(pattern))
    began = time.thread_time()
    try:
        found = compiled.search(text, timeout=MATCH_SECONDS + len(text) / CHARACTERS_IN_A_SECOND)
    except TimeoutError:
        raise Fault("the pattern takes too long to match; avoid a repeat inside a repeat, such as (a+)+") from None
    spend(len(text) // ITEMS_IN_A_STEP + int((time.thread_time() - began) * STEPS_IN_A_SECOND))
    return found is not None


def _ordering(name: str) -> Filter:
    return lambda value, other: compare(value, name, other)


def _remainder(value: Any, divisor: Any) -> Any:
    return calculate(as_number(value), "%", as_number(divisor))


TESTS: dict[str, Filter] = {
    **{name: cast(Filter, JINJA_TESTS[name]) for name in KEPT},
    **{test: _ordering(name) for name, tests in ORDERINGS.items() for test in tests},
    "defined": lambda value: not isinstance(value, MISSING),
    "divisibleby": lambda value, num: _remainder(value, num) == 0,
    "even": lambda value: _remainder(value, 2) == 0,
    "float": lambda value: isinstance(value, Decimal),
    "in": lambda value, seq: value in searched(seq),
    "matches": matches,
    "odd": lambda value: _remainder(value, 2) == 1,
    "undefined": lambda value: isinstance(value, MISSING),
}
FILTERS: dict[str, Filter] = {"matches": matches}
