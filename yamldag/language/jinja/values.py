"""The state of one evaluation: its step budget, its missing values, and conversion of values to text or JSON."""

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
from yamldag.language.expressions.errors import EvaluationError
from yamldag.language.expressions.names import restore_ids
from yamldag.language.expressions.paths import NOTHING, MissingValue, follow, look_up, member

MAX_STEPS = 5_000_000
# Extra steps for each value read, so that the budget grows with the data.
STEPS_PER_VALUE_READ = 4
CHARACTERS_PER_VALUE = 16
CHARACTERS_PER_STEP = 512
ITEMS_PER_STEP = 64
MAX_TEXT_LENGTH = limits.OUTPUT_BYTES
MAX_PADDING = 1_000_000
MISSING_TYPES = (MissingValue, Undefined)
SCALARS = frozenset({str, int, bool, bytes, type(None), Decimal, Spelled})


class Evaluation:
    """One evaluation or rendering in progress.

    The step budget bounds the time and memory of an expression, which a model may have written. A step is about a
    microsecond of work, or a few hundred bytes copied.
    """

    __slots__ = ("codes", "ids", "read", "scope", "steps", "uncounted")

    def __init__(self, scope: Scope, ids: Sequence[str], codes: Mapping[str, str]) -> None:
        self.scope = scope
        self.ids = ids
        self.codes = codes
        self.steps = MAX_STEPS
        self.read: dict[str, Any] = {}
        self.uncounted: list[Any] = []

    def look_up(self, name: str) -> Any:
        if name not in self.read:
            self.read[name] = look_up(self.scope, restore_ids(name, self.ids))
            self.uncounted.append(self.read[name])
        return self.read[name]

    def add_data_allowance(self) -> None:
        """Adds steps for the data read so far, until the budget is no longer negative. Raises if that is not enough."""
        while self.steps < 0:
            if not self.uncounted:
                raise EvaluationError(
                    f"it takes more than the limit of {MAX_STEPS:,} steps; "
                    "look for nested loops, recursion or a value that keeps growing, or move the work to a python node"
                )
            value = self.uncounted.pop()
            if isinstance(value, list | dict):
                self.uncounted.extend(value.values() if isinstance(value, dict) else value)
            size = value.size if isinstance(value, Blob) else len(value) if isinstance(value, str) else 0
            self.steps += STEPS_PER_VALUE_READ * (1 + size // CHARACTERS_PER_VALUE)


CURRENT: ContextVar[Evaluation] = ContextVar("evaluation")


def charge(steps: int) -> None:
    evaluation = CURRENT.get()
    evaluation.steps -= steps
    if evaluation.steps < 0:
        evaluation.add_data_allowance()


def charge_text(characters: int) -> None:
    """Checks the size limit and charges for text that is about to be built."""
    if characters >= CHARACTERS_PER_STEP:
        if characters > MAX_TEXT_LENGTH:
            raise EvaluationError(f"it makes a value larger than the limit of {MAX_TEXT_LENGTH // limits.MIB} MiB")
        charge(characters // CHARACTERS_PER_STEP)


def charge_stored_text(value: Any) -> Any:
    """Charges for text that is scanned, or kept in a list or the output, and returns it."""
    if isinstance(value, str) and len(value) >= ITEMS_PER_STEP:
        charge(len(value) // ITEMS_PER_STEP)
    return value


def check_width(width: Any) -> None:
    if isinstance(width, int | Decimal) and not -MAX_PADDING <= width <= MAX_PADDING:
        raise EvaluationError(f"a width or count exceeds the limit of {MAX_PADDING:,}")


def charge_value(value: Any, copies: int = 1) -> None:
    """Charges for a value as if no part were shared: `[x, x]` is cheap to build, but not to compare or write."""
    characters = 0
    level = [value]
    for _ in range(2 * limits.NESTING):
        below: list[Any] = []
        for each in level:
            if isinstance(each, str | bytes):
                characters += len(each)
            elif isinstance(each, list | tuple | dict):
                charge(len(each) * copies)
                below.extend(each)
                if isinstance(each, dict):
                    below.extend(each.values())
            elif isinstance(each, int):
                characters += each.bit_length() // 3
            elif isinstance(each, Decimal):
                characters += len(number_text(each))
        if not below:
            charge_text(characters * copies)
            charge(characters // ITEMS_PER_STEP)
            return
        level = below
    raise EvaluationError(f"it makes a value that is nested more than {limits.NESTING} levels deep")


def _member(value: Any, key: Any) -> Any:
    """Like `member`, but also reads the public attributes of Jinja's objects, such as `loop.index`."""
    if type(value) is dict and type(key) is str:
        return value.get(key, NOTHING)
    if isinstance(key, str) and not key.startswith("_"):
        if isinstance(value, LoopContext | Namespace | TemplateModule):
            return getattr(value, key, NOTHING)
        if isinstance(value, TemplateReference):
            return value[key]
    return member(value, key)


def find_path(value: Any, root: str, *keys: Any) -> Any:
    """Returns the value at a path, or a missing value."""
    if isinstance(value, MISSING_TYPES):
        return value
    found = follow(value, root, keys, _member)
    return found.load() if type(found) is Blob else found


def require_path(value: Any, root: str, *keys: Any) -> Any:
    """Returns the value at a path. Raises EvaluationError if it is missing."""
    found = value
    # Fast path for a scalar in nested mappings, which a template's loop reads for every cell.
    for key in keys:
        found = found.get(key, NOTHING) if type(found) is dict and type(key) is str else NOTHING
    return found if type(found) in SCALARS else require(find_path(value, root, *keys))


def require(value: Any) -> Any:
    if isinstance(value, MISSING_TYPES):
        _fail(value)
    return value


def _fail(missing: MissingValue | Undefined) -> NoReturn:
    ids = CURRENT.get().ids
    if isinstance(missing, MissingValue):
        raise missing._replace(path=(restore_ids(missing.path[0], ids), *missing.path[1:])).error()
    hint = missing._undefined_hint
    if hint is None:
        raise MissingValue((restore_ids(str(missing._undefined_name), ids),), NOTHING).error()
    if "no else" in hint:
        raise EvaluationError("the `if` is false and has no `else`; add one")
    raise EvaluationError(f"{hint[0].lower()}{hint[1:].rstrip('.')}; add | default(...) if it may be missing")


def items_of(value: Any) -> list[Any]:
    """Returns what a loop or filter iterates over: a list's items, a mapping's keys or a text's characters."""
    if isinstance(value, list):
        return value
    if isinstance(value, dict | str | Iterator):
        return list(value)
    raise EvaluationError(f"a list is needed, but this is {kind_of(value)}")


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return to_text(to_result(value) if type(value) not in SCALARS else value)
    except ValueError as error:
        raise EvaluationError(str(error)) from None


def new_collection(value: Any) -> Any:
    """Charges for a new list or mapping, and returns it. A tuple becomes a list."""
    charge_value(value)
    return list(value) if type(value) is tuple else value


def to_result(value: Any) -> Any:
    """Returns the value as plain JSON or bytes, without any Jinja types."""
    if isinstance(value, list | dict):
        charge_value(value)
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
    raise EvaluationError(f"{kind_of(require(value))} is not a JSON value")
