"""Filters on lists and mappings. Each gives a list at once, where Jinja's would give a generator."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from jinja2 import Environment, filters, pass_context, pass_environment
from jinja2.runtime import Context

from yamldag.core.values import kind_of
from yamldag.language.expressions import hints
from yamldag.language.expressions.errors import Fault
from yamldag.language.jinja import operations
from yamldag.language.jinja.operations import Filter, borrow, calculate, looped
from yamldag.language.jinja.strict import GUARDS
from yamldag.language.jinja.values import MISSING, check_width, find, items_of, keep, made, present, spend


def default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if value is None or isinstance(value, MISSING) or (boolean and not value) else value


def _items(value: Any) -> list[Any]:
    return looped(value, 1)


def _with_gaps(value: Any, attribute: Any, fallback: Any = None) -> list[Any]:
    """Each item's `attribute`, which may be a path such as `user.name`."""
    if attribute is None:
        return _items(value)
    parts = attribute.split(".") if isinstance(attribute, str) else [attribute]
    keys = [
        int(part) if isinstance(part, str) and part.isdecimal() and part == str(int(part)) else part for part in parts
    ]
    found = [find(item, "an item", *keys) for item in _items(value)]
    return found if fallback is None else [default(each, fallback) for each in found]


def plucked(value: Any, attribute: Any = None, fallback: Any = None) -> list[Any]:
    return list(map(present, _with_gaps(value, attribute, fallback)))


def _named(context: Context, what: str, name: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> Callable[[Any], Any]:
    """The filter or test that an argument names, as a function of one item."""
    environment = context.environment
    known: dict[str, Any] = environment.filters if what == "filter" else environment.tests
    if not isinstance(name, str) or name not in known or name.startswith("$"):
        mistake = hints.unknown(what, str(name), known)
        raise Fault(f"{mistake}; {mistake.hint}")
    call = environment.call_filter if what == "filter" else environment.call_test
    return lambda item: call(
        name, item if name in GUARDS else present(item), list(args), kwargs, context, context.eval_ctx
    )


@pass_context
def map_with_gaps(context: Context, value: Any, /, *args: Any, **kwargs: Any) -> list[Any]:
    if args:
        apply = _named(context, "filter", args[0], args[1:], kwargs)
        return [keep(apply(item)) for item in looped(value, 2)]
    if "attribute" not in kwargs or kwargs.keys() - {"attribute", "default"}:
        raise Fault("map takes a filter's name, as in map('upper'), or a key, as in map(attribute='id')")
    found = _with_gaps(value, kwargs["attribute"])
    return [default(each, kwargs["default"]) for each in found] if "default" in kwargs else found


@pass_context
def map_items(context: Context, value: Any, /, *args: Any, **kwargs: Any) -> list[Any]:
    return list(map(present, map_with_gaps(context, value, *args, **kwargs)))


def _selector(wanted: bool, by_attribute: bool) -> Filter:
    @pass_context
    def select(context: Context, value: Any, /, *args: Any, **kwargs: Any) -> list[Any]:
        if by_attribute and not args:
            raise Fault("name the key to look at, as in selectattr('ok')")
        attribute, rest = (args[0], args[1:]) if by_attribute else (None, args)
        test = _named(context, "test", rest[0], rest[1:], kwargs) if rest else present
        pairs = zip(_with_gaps(value, attribute), items_of(value), strict=True)
        return [present(item) for subject, item in pairs if bool(test(subject)) is wanted]

    return select


@pass_environment
def groupby(
    environment: Environment, value: Any, attribute: Any, default: Any = None, case_sensitive: bool = True
) -> Any:
    pairs = [list(pair) for pair in zip(plucked(value, attribute, default), items_of(value), strict=True)]
    groups = filters.sync_do_groupby(environment, pairs, 0, None, case_sensitive)
    return made([[key, [item for _, item in members]] for key, members in groups])


@pass_environment
def unique(environment: Environment, value: Any, case_sensitive: bool = True, attribute: Any = None) -> list[Any]:
    return list(filters.sync_do_unique(environment, _items(value), case_sensitive, attribute))


def total(value: Any, attribute: Any = None, start: Any = 0) -> Any:
    for each in plucked(value, attribute):
        start = calculate(start, "+", each)
    return start


def _cut(cut: Filter, value: Any, count: int, fill_with: Any = None) -> Any:
    check_width(count)
    if not isinstance(count, int) or count < 1:
        raise Fault("batch and slice take a whole number of 1 or more")
    return made(list(cut(_items(value), count, fill_with)))


def flatten(value: Any, levels: int | None = None) -> list[Any]:
    flat: list[Any] = []
    for item in _items(value):
        if isinstance(item, list) and levels != 0:
            flat += flatten(item, None if levels is None else levels - 1)
        else:
            flat.append(item)
    return flat


def zip_lists(*lists: Any) -> Any:
    return made([list(row) for row in zip(*map(_items, lists), strict=False)])


def reverse(value: Any) -> Any:
    items = _items(value)
    return value[::-1] if isinstance(value, str) else items[::-1]


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Fault(f"a mapping is needed, but this is {kind_of(value)}")
    spend(len(value))
    return value


def _pairs(pairs: Iterable[Any]) -> list[list[Any]]:
    return list(map(list, pairs))


def _sequence(value: Any) -> Any:
    return value if isinstance(value, str | dict) else items_of(value)


FILTERS: dict[str, Filter] = {
    **{name: borrow(name, _sequence) for name in ("first", "last")},
    "$map_with_gaps": map_with_gaps,
    "batch": partial(_cut, filters.do_batch),
    "count": len,
    "d": default,
    "default": default,
    "dictsort": borrow(operations.dictsort, _mapping),
    "flatten": flatten,
    "groupby": groupby,
    "items": borrow("items", _mapping, _pairs),
    "length": len,
    "list": borrow("list", _items),
    "map": map_items,
    "max": borrow(operations.extreme(max, operator.ge), _items),
    "min": borrow(operations.extreme(min, operator.le), _items),
    "reject": _selector(wanted=False, by_attribute=False),
    "rejectattr": _selector(wanted=False, by_attribute=True),
    "reverse": reverse,
    "select": _selector(wanted=True, by_attribute=False),
    "selectattr": _selector(wanted=True, by_attribute=True),
    "slice": partial(_cut, filters.sync_do_slice),
    "sort": borrow(operations.sort, _items),
    "sum": total,
    "unique": unique,
    "zip": zip_lists,
}
