"""Operators, and the other steps that `strict.py` writes into a tree."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, wraps
from itertools import pairwise
from typing import Any

from jinja2 import Environment, filters, pass_context, pass_environment
from jinja2.filters import FILTERS
from jinja2.runtime import Context
from markupsafe import Markup, escape

from yamldag.core import numbers
from yamldag.core.numbers import Number, read_number
from yamldag.core.values import kind_of, preview
from yamldag.language.expressions.errors import Fault
from yamldag.language.jinja.arithmetic import calculate as calculate_exactly
from yamldag.language.jinja.arithmetic import printf_digits
from yamldag.language.jinja.values import (
    ITEMS_IN_A_STEP,
    check_width,
    find,
    get,
    items_of,
    keep,
    made,
    make_room,
    present,
    spend,
    text_of,
    weigh,
)

# `<` and the filters that put values in order. Each refuses to put '9.50' after '100.00' because it is text.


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


PLACEHOLDER = re.compile(r"%(?:\(([^()]*)\))?([#0 +-]*+([0-9]*+)(?:\.([0-9]*+))?)(.?)", re.DOTALL)
ZERO_FLAG = re.compile(r"[# +]*0")
LONGEST_RANGE = 1_000_000
STEPS_IN_A_POWER = 20


def arithmetic(value: Any, *terms: Any) -> Any:
    """Fold `a + b - c`, given as `a, "+", b, "-", c`."""
    for at in range(0, len(terms), 2):
        value = calculate(value, terms[at], terms[at + 1])
    return value


def calculate(left: Any, sign: str, right: Any) -> Any:
    if isinstance(left, numbers.Number) and isinstance(right, numbers.Number):
        if sign == "**":
            spend(STEPS_IN_A_POWER)
        return calculate_exactly(left, sign, right)
    if isinstance(left, str) and sign in ("%", "%()"):
        return fill(left, right if sign == "%()" else [right], right if isinstance(right, dict) else {})
    if sign == "+" and isinstance(left, str) and isinstance(right, str):
        make_room(len(left) + len(right))
        return left + right
    if sign == "+" and isinstance(left, list) and isinstance(right, list):
        # Appending stays cheap, and doubling does not.
        spend((len(left) + len(right)) // ITEMS_IN_A_STEP + min(len(left), len(right)))
        return left + right
    if sign == "*" and {type(left), type(right)} == {list, int}:
        items, copies = (left, right) if isinstance(left, list) else (right, left)
        weigh(items, max(copies, 0))
        return items * copies
    raise _mismatch(left, sign.removesuffix("()"), right)


def as_number(value: Any) -> numbers.Number:
    if not isinstance(value, numbers.Number):
        raise Fault(f"a number is needed, but got {preview(value)}; convert text with | int or | float")
    return value


def signed(value: Any, sign: str) -> numbers.Number:
    """`-x` and `+x`."""
    return calculate_exactly(0, sign, as_number(value))


def _mismatch(left: Any, sign: str, right: Any) -> Fault:
    problem = f"can't work out {kind_of(left)} {sign} {kind_of(right)}"
    if not isinstance(left, str) and not isinstance(right, str):
        return Fault(problem)
    if sign == "*":
        return Fault(f"{problem}: text can't be multiplied; make it a number with | int or | float")
    return Fault(f"{problem}; make the text a number with | int or | float, or join text with ~")


def fill(pattern: str, values: list[Any], named: dict[str, Any]) -> str:
    """Python's `%`, but with bounded widths, and with `%s` writing a value as any other text does."""
    waiting = values[::-1]

    def replace(placeholder: re.Match[str]) -> str:
        name, flags, width, precision, conversion = placeholder.groups()
        if conversion == "%":
            return "%"
        if name is None and not waiting:
            raise Fault("the format has more % places than there are values; for a percent sign write %%")
        check_width(max(Decimal(width or 0), Decimal(precision or 0)))
        value = waiting.pop() if name is None else get(named, "the mapping", name)
        text = _convert(value, flags, width, precision, conversion)
        keep(text)
        return escape(text) if isinstance(pattern, Markup) else text

    filled = PLACEHOLDER.sub(replace, pattern)
    if waiting and not named:
        raise Fault("the format has fewer % places than there are values; to divide, make the text a number with | int")
    return Markup(filled) if isinstance(pattern, Markup) else filled


def _convert(value: Any, flags: str, width: str, precision: str | None, conversion: str) -> str:
    if conversion == "s":
        return f"%{flags}s" % text_of(value)
    if not conversion or conversion not in "diouxXeEfFgG":
        raise Fault(f"%{conversion} is no format; use %s, %d or %f, and %% for a percent sign")
    if not isinstance(value, numbers.Number):
        raise Fault(f"%{conversion} needs a number, but got {preview(value)}; convert text with | int or | float")
    if conversion in "diouxX":
        return f"%{flags}{conversion}" % (int(value) if value == int(value) else value)
    # Python would go through a float.
    places = 6 if precision is None else int(precision or 0)
    text = printf_digits(value, conversion.lower(), places, "#" in flags)
    text = text.upper() if conversion.isupper() else text
    sign = "-" if text.startswith("-") else "+" if "+" in flags else " " if " " in flags else ""
    digits, columns = text.removeprefix("-"), int(width or 0)
    if "-" in flags:
        return (sign + digits).ljust(columns)
    return sign + digits.zfill(columns - len(sign)) if ZERO_FLAG.match(flags) else (sign + digits).rjust(columns)


def sliced(value: Any, start: int | None, stop: int | None, step: int | None) -> Any:
    if not isinstance(value, str | list | bytes):
        raise Fault(f"only text and lists can be sliced, and this is {kind_of(value)}")
    part = value[start:stop:step]
    spend(len(part) // ITEMS_IN_A_STEP)
    return part


def searched(value: Any) -> Any:
    """The right side of `in`."""
    if isinstance(value, list | str):
        spend(len(value) // ITEMS_IN_A_STEP)
    elif not isinstance(value, dict):
        raise Fault(f"`in` needs a list, a mapping or text on its right, but got {kind_of(value)}")
    return value


def looped(value: Any, steps: int) -> list[Any]:
    """Pay for a whole loop before it begins."""
    if isinstance(value, list | dict | str):
        spend(len(value) * steps)
    return items_of(value)


def bounded_range(*bounds: Any) -> list[int]:
    if not 1 <= len(bounds) <= 3 or not all(isinstance(bound, int) for bound in bounds):
        raise Fault("range takes one to three whole numbers; convert text with | int")
    values = range(*bounds)
    if values[LONGEST_RANGE:]:
        raise Fault(f"the range is too large: the limit is {LONGEST_RANGE:,} numbers")
    spend(len(values) * (1 + max(bound.bit_length() for bound in bounds) // 512))
    return list(values)


# Taking the context also keeps Jinja from working out constant output while it compiles, with no budget.
@pass_context
def write(context: Context, value: Any) -> str:
    text: str = keep(text_of(value))
    return escape(text) if context.eval_ctx.autoescape else text


OPERATIONS: dict[str, Callable[..., Any]] = {
    "$arithmetic": arithmetic,
    "$compare": compare,
    "$decimal": lru_cache(maxsize=1024)(numbers.read_decimal),
    "$find": find,
    "$get": get,
    "$looped": looped,
    "$made": made,
    "$present": present,
    "$searched": searched,
    "$signed": signed,
    "$slice": sliced,
    "$write": write,
}


# Puts our checks around a filter, which is one of Jinja's own if it is given by name.


Filter = Callable[..., Any]


def borrow(name: str | Filter, before: Filter, after: Filter = lambda result: result) -> Filter:
    """`before` checks and converts the value, and `after` the result."""
    original: Filter = FILTERS[name] if isinstance(name, str) else name
    # Some filters take Jinja's environment or context ahead of the value.
    at = int(hasattr(original, "jinja_pass_arg"))

    @wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        return after(original(*args[:at], before(args[at]), *args[at + 1 :], **kwargs))

    return checked
