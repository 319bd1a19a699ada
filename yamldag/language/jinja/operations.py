"""Operators, and the other steps that `strict.py` writes into a tree."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from yamldag.core import numbers
from yamldag.core.values import kind_of, preview
from yamldag.language.expressions.errors import Fault
from yamldag.language.jinja import ordering
from yamldag.language.jinja.budget import ITEMS_IN_A_STEP, check_width, keep, make_room, spend, weigh
from yamldag.language.jinja.values import find, get, items_of, made, present, text_of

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
        return numbers.calculate(left, sign, right)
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
    return numbers.calculate(0, sign, as_number(value))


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
    text = numbers.printf_digits(value, conversion.lower(), places, "#" in flags)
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
    "$compare": ordering.compare,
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
