"""Filters on text. Any other value is first written as text, the way a reference would write it."""

import shlex
from typing import Any

from jinja2 import Environment, filters, pass_environment, pass_eval_context
from jinja2.nodes import EvalContext
from markupsafe import Markup

from yamldag.language.jinja.filters.lists import plucked
from yamldag.language.jinja.operations import Filter, borrow, fill
from yamldag.language.jinja.values import ITEMS_IN_A_STEP, check_width, make_room, spend, text_of

CHARACTERS_IN_A_WORD = 4
QUICK = ("capitalize", "e", "escape", "forceescape", "lower", "safe", "trim", "truncate", "upper")
WORD_BY_WORD = ("striptags", "title", "urlize", "wordcount")


def _scanned(value: Any) -> str:
    text = text_of(value)
    if len(text) >= ITEMS_IN_A_STEP:
        spend(len(text) // ITEMS_IN_A_STEP)
    return text


def _scanned_slowly(value: Any) -> str:
    text = text_of(value)
    spend(len(text) // CHARACTERS_IN_A_WORD)
    return text


def center(value: Any, width: int = 80) -> str:
    check_width(width)
    make_room(width)
    return _scanned(value).center(width)


def indent(value: Any, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    text = _scanned(value)
    check_width(width)
    count = len(_scanned_slowly(text).splitlines())
    make_room(len(text) + count * (len(width) if isinstance(width, str) else width))
    return filters.do_indent(text, width, first, blank)


@pass_environment
def wordwrap(
    environment: Environment,
    value: Any,
    width: int = 79,
    break_long_words: bool = True,
    wrapstring: str = "\n",
    break_on_hyphens: bool = True,
) -> str:
    text = _scanned_slowly(value)
    make_room((2 * len(text) // max(width, 1) + text.count("\n")) * len(wrapstring))
    return filters.do_wordwrap(environment, text, width, break_long_words, wrapstring, break_on_hyphens)


@pass_eval_context
def replace(context: EvalContext, value: Any, old: Any, new: Any, count: int | None = None) -> str:
    text, old, new = _scanned(value), text_of(old), text_of(new)
    found = text.count(old)
    make_room(len(text) + (found if count is None or count < 0 else min(found, count)) * (len(new) - len(old)))
    return filters.do_replace(context, text, old, new, count)


@pass_eval_context
def join(context: EvalContext, value: Any, d: Any = "", attribute: Any = None) -> str:
    pieces, separator = list(map(text_of, plucked(value, attribute))), text_of(d)
    make_room(sum(map(len, pieces)) + len(separator) * len(pieces))
    if context.autoescape and any(isinstance(piece, Markup) for piece in (separator, *pieces)):
        return Markup.escape(separator).join(pieces)
    return str(separator).join(pieces)


def format_text(value: Any, /, *values: Any, **named: Any) -> str:
    return fill(_scanned(value), list(values), named)


def split(value: Any, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    text = _scanned(value) if sep else _scanned_slowly(value)
    spend(text.count(sep) if sep else 0)
    return text.split(sep, maxsplit)


def lines(value: Any) -> list[str]:
    """Only line feeds end a line: `splitlines` would also cut at characters that JSON text may hold."""
    found = split(text_of(value).removeprefix("\ufeff"), "\n")
    return [line.removesuffix("\r") for line in (found if found[-1] else found[:-1])]


def quote(value: Any) -> str:
    """One word for a second shell; a list gives one for each item."""
    items = plucked(value) if isinstance(value, list) else [value]
    return shlex.join(map(_scanned, items))


def words(value: Any) -> list[Any]:
    """The items of a list, which a command takes as one word each."""
    return plucked(value) if isinstance(value, list) else [] if value is None else [value]


def code(value: Any) -> Any:
    """Marks a value as program text. The shell binding reads the mark from the expression."""
    return value


FILTERS: dict[str, Filter] = {
    **{name: borrow(name, _scanned) for name in QUICK},
    **{name: borrow(name, _scanned_slowly) for name in WORD_BY_WORD},
    "center": center,
    "code": code,
    "format": format_text,
    "indent": indent,
    "join": join,
    "lines": lines,
    "quote": quote,
    "replace": replace,
    "split": split,
    "string": text_of,
    "words": words,
    "wordwrap": wordwrap,
}
