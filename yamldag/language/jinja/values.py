"""Values inside an evaluation: those that are missing, and how the others become text or a result."""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, NoReturn

from jinja2 import Undefined
from jinja2.environment import TemplateModule
from jinja2.runtime import LoopContext, TemplateReference
from jinja2.utils import Namespace

from yamldag.core import limits
from yamldag.core.numbers import Spelled, number_text
from yamldag.core.values import Blob, Scope, kind_of, normalize, to_text
from yamldag.language.expressions.errors import Fault
from yamldag.language.expressions.names import restore
from yamldag.language.expressions.paths import NOTHING, Gap, follow, look_up, member

# What one evaluation may spend. A step is about a microsecond of work, or some hundred bytes copied.


STEPS = 5_000_000
# On top of those, so that a job may be as large as its data.
STEPS_PER_VALUE_READ = 4
CHARACTERS_IN_A_VALUE = 16
CHARACTERS_IN_A_STEP = 512
ITEMS_IN_A_STEP = 64
LONGEST_TEXT = limits.OUTPUT_BYTES
WIDEST_PADDING = 1_000_000


class Evaluation:
    """One evaluation or rendering in progress."""

    __slots__ = ("codes", "ids", "read", "scope", "steps", "uncounted")

    def __init__(self, scope: Scope, ids: Sequence[str], codes: Mapping[str, str]) -> None:
        self.scope = scope
        self.ids = ids
        self.codes = codes
        self.steps = STEPS
        self.read: dict[str, Any] = {}
        self.uncounted: list[Any] = []

    def look_up(self, name: str) -> Any:
        if name not in self.read:
            self.read[name] = look_up(self.scope, restore(name, self.ids))
            self.uncounted.append(self.read[name])
        return self.read[name]

    def earn_steps(self) -> None:
        """Count the data that was read, only now that it matters and only as far as it does."""
        while self.steps < 0:
            if not self.uncounted:
                raise Fault(
                    f"it takes more than the limit of {STEPS:,} steps; "
                    "look for nested loops, recursion or a value that keeps growing, or move the work to a python node"
                )
            value = self.uncounted.pop()
            if isinstance(value, list | dict):
                self.uncounted.extend(value.values() if isinstance(value, dict) else value)
            size = value.size if isinstance(value, Blob) else len(value) if isinstance(value, str) else 0
            self.steps += STEPS_PER_VALUE_READ * (1 + size // CHARACTERS_IN_A_VALUE)


CURRENT: ContextVar[Evaluation] = ContextVar("evaluation")


def spend(steps: int) -> None:
    evaluation = CURRENT.get()
    evaluation.steps -= steps
    if evaluation.steps < 0:
        evaluation.earn_steps()


def make_room(characters: int) -> None:
    """Pay for text before it is made."""
    if characters >= CHARACTERS_IN_A_STEP:
        if characters > LONGEST_TEXT:
            raise Fault(f"it makes a value larger than the limit of {LONGEST_TEXT // limits.MIB} MiB")
        spend(characters // CHARACTERS_IN_A_STEP)


def keep(value: Any) -> Any:
    """Text that piles up, in a list or in the output, costs more than text that is made and dropped."""
    if isinstance(value, str) and len(value) >= ITEMS_IN_A_STEP:
        spend(len(value) // ITEMS_IN_A_STEP)
    return value


def check_width(width: Any) -> None:
    if isinstance(width, int | Decimal) and not -WIDEST_PADDING <= width <= WIDEST_PADDING:
        raise Fault(f"a width or count is past the limit of {WIDEST_PADDING:,}")


def weigh(value: Any, copies: int = 1) -> int:
    """Pay for a value as if none of its parts were shared: `[x, x]` is cheap to make, but not to compare or write.

    Returns the number of values in it.
    """
    count = characters = 0
    level = [value]
    for _ in range(2 * limits.NESTING):
        below: list[Any] = []
        for each in level:
            if isinstance(each, str | bytes):
                characters += len(each)
            elif isinstance(each, list | tuple | dict):
                spend(len(each) * copies)
                below.extend(each)
                if isinstance(each, dict):
                    below.extend(each.values())
            elif isinstance(each, int):
                characters += each.bit_length() // 3
            elif isinstance(each, Decimal):
                characters += len(number_text(each))
        count += len(level)
        if not below:
            make_room(characters * copies)
            spend(characters // ITEMS_IN_A_STEP)
            return count
        level = below
    raise Fault(f"it makes a value that is nested more than {limits.NESTING} levels deep")


MISSING = (Gap, Undefined)
SCALARS = frozenset({str, int, bool, bytes, type(None), Decimal, Spelled})


def _member(value: Any, key: Any) -> Any:
    """Only Jinja's own objects have attributes."""
    if type(value) is dict and type(key) is str:
        return value.get(key, NOTHING)
    if isinstance(key, str) and not key.startswith("_"):
        if isinstance(value, LoopContext | Namespace | TemplateModule):
            return getattr(value, key, NOTHING)
        if isinstance(value, TemplateReference):
            return value[key]
    return member(value, key)


def find(value: Any, root: str, *keys: Any) -> Any:
    """The value at the end of a path, which may be missing."""
    if isinstance(value, MISSING):
        return value
    found = follow(value, root, keys, _member)
    return found.load() if type(found) is Blob else found


def get(value: Any, root: str, *keys: Any) -> Any:
    """The value at the end of a path, which must be there."""
    found = value
    # Loops come here for every cell, so the usual case goes first.
    for key in keys:
        found = found.get(key, NOTHING) if type(found) is dict and type(key) is str else NOTHING
    return found if type(found) in SCALARS else present(find(value, root, *keys))


def present(value: Any) -> Any:
    if isinstance(value, MISSING):
        _fail(value)
    return value


def _fail(missing: Gap | Undefined) -> NoReturn:
    ids = CURRENT.get().ids
    if isinstance(missing, Gap):
        raise missing._replace(path=(restore(missing.path[0], ids), *missing.path[1:])).fault()
    hint = missing._undefined_hint
    if hint is None:
        raise Gap((restore(str(missing._undefined_name), ids),), NOTHING).fault()
    if "no else" in hint:
        raise Fault("the `if` is false and has no `else`; add one")
    raise Fault(f"{hint[0].lower()}{hint[1:].rstrip('.')}; add | default(...) to allow for that")


def items_of(value: Any) -> list[Any]:
    """What a loop or a filter goes through: a list's items, a mapping's keys or the characters of text."""
    if isinstance(value, list):
        return value
    if isinstance(value, dict | str | Iterator):
        return list(value)
    raise Fault(f"a list is needed, but this is {kind_of(value)}")


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return to_text(finished(value) if type(value) not in SCALARS else value)
    except ValueError as error:
        raise Fault(str(error)) from None


def made(value: Any) -> Any:
    """Pay for a new list or mapping."""
    weigh(value)
    return list(value) if type(value) is tuple else value


def finished(value: Any) -> Any:
    """A JSON value, or bytes, with nothing of Jinja's left in it."""
    if isinstance(value, list | dict):
        weigh(value)
    return _plain(value)


def _plain(value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        keys = value if all(type(key) is str for key in value) else normalize(dict.fromkeys(value))
        return dict(zip(keys, map(_plain, value.values()), strict=True))
    if isinstance(value, str):
        return str(value)
    raise Fault(f"{kind_of(present(value))} is no JSON value")
