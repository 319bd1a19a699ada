"""Filters to and from JSON, YAML, CSV and query strings."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from jinja2 import filters
from jinja2.utils import htmlsafe_json_dumps

from yamldag.core.json_text import read_json, write_json
from yamldag.core.values import kind_of, normalize
from yamldag.language.document.reader import parse_yaml
from yamldag.language.document.writing import dump
from yamldag.language.expressions.errors import Fault
from yamldag.language.jinja.operations import Filter, borrow
from yamldag.language.jinja.values import CHARACTERS_IN_A_VALUE, finished, make_room, spend, text_of, weigh

WIDEST_INDENT = 16
STEPS_IN_A_YAML_VALUE = 3
# A spreadsheet runs a cell that starts this way. A negative number is only a number, though it came as text.
FORMULA = re.compile(r"(?!-[0-9]+(?:\.[0-9]+)?\Z)(?:[\t\r]|\s*[-=+@])")
# Some spreadsheets split cells at ; and tabs. The csv module quotes a cell that holds a character of the line
# terminator, so these serve as one.
QUOTED_CHARACTERS = ";\t\r\n"


def _document(name: str, value: Any) -> str:
    if not isinstance(value, str | bytes):
        raise Fault(f"{name} reads text, but this is already {kind_of(value)}; drop the filter")
    spend(len(value) // CHARACTERS_IN_A_VALUE)
    return (value.decode() if isinstance(value, bytes) else str(value)).removeprefix("\ufeff")


def from_json(value: Any) -> Any:
    try:
        return normalize(read_json(_document("from_json", value), check=False))
    except ValueError as error:
        raise Fault(f"from_json can't read the text as JSON: {error}") from None


def from_yaml(value: Any) -> Any:
    try:
        return parse_yaml(_document("from_yaml", value))
    except ValueError as error:
        raise Fault(f"from_yaml can't read the text as YAML: {error}") from None


def to_json(value: Any, indent: int | None = None, sort_keys: bool = False) -> str:
    if indent is not None and not (isinstance(indent, int) and 0 <= indent <= WIDEST_INDENT):
        raise Fault(f"an indent is a whole number, and its limit is {WIDEST_INDENT}")
    try:
        text = write_json(finished(value), indent=indent, sort_keys=sort_keys)
    except TypeError:
        raise Fault("it holds bytes, which can't be written as JSON") from None
    make_room(len(text))
    return text


def to_script_json(value: Any, indent: int | None = None) -> str:
    """Jinja's `tojson`, which is safe inside a page's script."""
    return htmlsafe_json_dumps(value, to_json, indent=indent, sort_keys=True)


def to_yaml(value: Any) -> str:
    spend(weigh(value) * STEPS_IN_A_YAML_VALUE)
    try:
        return dump(finished(value), as_data=True)
    except TypeError:
        raise Fault("it holds bytes, which can't be written as YAML") from None


def to_csv(value: Any) -> str:
    """Mappings get a header of every key, in the order in which the keys first appear."""
    if not isinstance(value, list):
        raise Fault(f"to_csv needs a list of mappings or of lists, but got {kind_of(value)}")
    weigh(value)
    if not any(isinstance(row, dict) for row in value):
        return _csv_text(row if isinstance(row, list) else [row] for row in value)
    if not all(isinstance(row, dict) for row in value):
        raise Fault("to_csv needs rows of one kind, but only some of these are mappings")
    header = list(dict.fromkeys(key for row in value for key in row))
    spend(len(header) * len(value) // 2)
    return _csv_text([header, *(map(row.get, header) for row in value)])


def _csv_text(rows: Iterable[Iterable[Any]]) -> str:
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=QUOTED_CHARACTERS)
    # A row with no cells must not look like a blank line, which readers skip.
    writer.writerows([*map(_csv_cell, row)] or [""] for row in rows)
    return "".join(f"{line.removesuffix(QUOTED_CHARACTERS)}\n" for line in lines)


def _csv_cell(value: Any) -> str:
    text = "" if value is None else str(text_of(value))
    return f"'{text}" if isinstance(value, str) and FORMULA.match(text) else text


def urlencode(value: Any) -> str:
    weigh(value)
    if not isinstance(value, dict | list):
        return filters.do_urlencode(text_of(value))
    pairs = value.items() if isinstance(value, dict) else value
    return filters.do_urlencode([(text_of(key), text_of(each)) for key, each in pairs])


def _attributes(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise Fault(f"xmlattr needs a mapping, but got {kind_of(value)}")
    weigh(value)
    return {key: text_of(each) for key, each in value.items() if each is not None}


FILTERS: dict[str, Filter] = {
    "from_json": from_json,
    "from_yaml": from_yaml,
    "to_csv": to_csv,
    "to_json": to_json,
    "to_yaml": to_yaml,
    "tojson": to_script_json,
    "urlencode": urlencode,
    "xmlattr": borrow("xmlattr", _attributes),
}
