"""Values inside an evaluation: those that are missing, and how the others become text or a result."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NoReturn

from jinja2 import Undefined
from jinja2.environment import TemplateModule
from jinja2.runtime import LoopContext, TemplateReference
from jinja2.utils import Namespace

from yamldag.core.numbers import Spelled
from yamldag.core.values import Blob, kind_of, normalize, to_text
from yamldag.language.expressions.errors import Fault
from yamldag.language.expressions.names import restore
from yamldag.language.expressions.paths import NOTHING, Gap, follow, member
from yamldag.language.jinja.budget import CURRENT, weigh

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
