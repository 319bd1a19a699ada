"""Data that a tool gave as text: CSV as spreadsheets save it, and JSON."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from yamldag.core.diagnostics import counted
from yamldag.core.values import preview
from yamldag.document.convert import Converter
from yamldag.document.facet import ALL_KINDS, Facet
from yamldag.document.json_text import parse_json
from yamldag.document.keywords import Schema
from yamldag.document.scalars import number_from
from yamldag.document.source import tidy

__all__ = ["convert_columns", "parse_csv", "parse_json"]

# The rarer a sign is in ordinary text, the better its claim to be the delimiter.
DELIMITERS = "\t;,"
SAMPLE_ROWS = 50
DECLARED_DELIMITER = re.compile(r'"?sep=([^"\n])"?[,;\t]*(?=\n)', re.IGNORECASE)
QUOTED_CELL = re.compile(r' *"((?:[^"]++|"")*+)" *')
GROUPED_NUMBER = re.compile(r"[-+]?[0-9]*(?:[,.'\u2019 \u00a0\u202f][0-9]+)+")
FIGURE = re.compile(r"[-+$€£]?[0-9][-0-9.,:/ %]*")
# How well a delimiter explains the first rows, from worst to best.
ONE_COLUMN, TABLE_BELOW_TITLE, RAGGED_TABLE, EVEN_TABLE = range(4)


class Row(NamedTuple):
    line: int
    cells: list[str]


def parse_csv(text: str) -> list[dict[str, str]]:
    """One mapping a row, keyed by the header. Raises ValueError."""
    text = tidy(text)
    if declared := DECLARED_DELIMITER.match(text):
        text, delimiter = text[declared.end() :], declared[1]
    else:
        delimiter = max(DELIMITERS, key=lambda each: _claim(text, each))
    rows = _without_title(list(_rows(text, delimiter)))
    if not rows:
        return []
    header, *body = rows
    for row in body:
        if len(row.cells) != len(header.cells):
            raise _ragged(header, row)
    if len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:]):
        # Typed as `a, b`: the spaces belong to the delimiter, and " paid" must equal "paid".
        header, *body = _without_title(list(_rows(text, delimiter, str.lstrip)))
    names = _column_names(header, body)
    return [dict(zip(names, row.cells, strict=False)) for row in body]


def _rows(text: str, delimiter: str, read_bare: Callable[[str], str] = str) -> Iterator[Row]:
    """The rows that hold anything. The csv module can't read a large cell without a process-wide setting."""
    bare_cell = re.compile(rf"[^{re.escape(delimiter)}\n]*")
    start, line = 0, 1
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        if text.find('"', start, end) < 0:
            cells = list(map(read_bare, text[start:end].split(delimiter)))
        else:
            cells, end = _quoted_row(text, start, bare_cell, line, read_bare)
        if any(map(str.strip, cells)):
            yield Row(line, cells)
        line += text.count("\n", start, end) + 1
        start = end + 1


def _quoted_row(
    text: str, start: int, bare_cell: re.Pattern[str], line: int, read_bare: Callable[[str], str]
) -> tuple[list[str], int]:
    cells = []
    while True:
        quoted = QUOTED_CELL.match(text, start)
        bare = bare_cell.match(text, quoted.end() if quoted else start)
        assert bare  # It matches empty text too.
        if bare[0] if quoted else bare[0].startswith('"'):
            cause = "a cell goes on after its closing quote" if quoted else "a quote is never closed"
            raise ValueError(f'line {line}: {cause}; put the whole cell in quotes, and write a quote inside it as ""')
        cells.append(quoted[1].replace('""', '"') if quoted else read_bare(bare[0]))
        if text[bare.end() : bare.end() + 1] in ("", "\n"):
            return cells, bare.end()
        start = bare.end() + 1


def _claim(text: str, delimiter: str) -> tuple[int, int]:
    """How well a delimiter explains the first rows. The greatest claim wins."""
    widths: list[int] = []
    try:
        widths.extend(len(row.cells) for row in islice(_rows(text, delimiter), SAMPLE_ROWS))
    except ValueError:
        widths.append(0)
    header = widths[0] if widths else 0
    if header > 1 and set(widths) == {header}:
        return EVEN_TABLE, header
    table = widths[1:] if header > 1 else widths[widths.count(1) :]
    if len(table) > 1 and len(set(table)) == 1 and table[0] > 1:
        return TABLE_BELOW_TITLE, table[0]
    return (RAGGED_TABLE, header) if header > 1 else (ONE_COLUMN, delimiter == ",")


def _without_title(rows: list[Row]) -> list[Row]:
    """Drop the lines above the header that hold a single cell, where they can't be a table of one column."""
    count = next((index for index, row in enumerate(rows) if any(map(str.strip, row.cells[1:]))), 0)
    if count == 0:
        return rows
    title, (header, *body) = rows[:count], rows[count:]
    if any(len(row.cells) != len(header.cells) for row in body):
        return rows
    is_set_apart = header.line > title[-1].line + 1 or len(title[0].cells) > 2
    heads_figures = any(FIGURE.fullmatch(cell) for row in body[:SAMPLE_ROWS] for cell in row.cells)
    could_be_header = not any(FIGURE.fullmatch(cell) for cell in header.cells)
    if body and (is_set_apart or heads_figures) and could_be_header:
        return rows[count:]
    raise ValueError(
        f"line {title[0].line} has one cell and line {header.line} has {len(header.cells)}: "
        "if a title stands above the header, remove it; if there is one column, put its values in quotes"
    )


def _column_names(header: Row, body: list[Row]) -> list[str]:
    """The header's names, less the empty columns that a spreadsheet leaves at the right."""
    names = [cell.strip() for cell in header.cells]
    while not names[-1] and not any(row.cells[len(names) - 1] for row in body):
        names.pop()
    for name, count in Counter(names).items():
        if count > 1:
            what = f"the duplicate column {preview(name)}" if name else "several columns with no name"
            raise ValueError(f"line {header.line}: the header has {what}; give each column a name of its own")
    return names


def _ragged(header: Row, row: Row) -> ValueError:
    cells = counted(len(row.cells), "cell")
    return ValueError(
        f"line {row.line} has {cells}, but the header on line {header.line} has {len(header.cells)}: "
        "give each row one cell a column, put a cell that holds the delimiter in quotes, and remove any title line"
    )


def convert_columns(rows: list[dict[str, str]], schema: Schema) -> list[dict[str, Any]]:
    """Give each cell the type that the schema of the whole list wants for its column. Checking is left to `Shape`."""
    if not rows:
        return []
    row_facets = _facets_at([Facet(schema, schema)], 0)
    rows = _with_declared_names(rows, row_facets)
    columns = {name: _facets_at(row_facets, name) for name in rows[0]}
    typed = {name: facet for name, facets in columns.items() for facet in facets if facet.kinds != ALL_KINDS}
    converter = Converter()
    return [
        {**row, **{name: _cell(converter, facet, row[name], number, name) for name, facet in typed.items()}}
        for number, row in enumerate(rows, 1)
    ]


def _with_declared_names(rows: list[dict[str, str]], row_facets: list[Facet]) -> list[dict[str, str]]:
    """A column that the schema names, and that the header has once in another case, takes the schema's spelling."""
    facets = [each for facet in row_facets for each in (facet, *facet.parts)]
    declared = {name for each in facets for name in (*each.properties, *each.schema.get("required", ()))}
    lacking = {name.casefold(): name for name in sorted(declared - rows[0].keys())}
    counts = Counter(name.casefold() for name in rows[0])
    renamed = {
        name: lacking[folded]
        for name in rows[0].keys() - declared
        if (folded := name.casefold()) in lacking and counts[folded] == 1
    }
    return [{renamed.get(name, name): cell for name, cell in row.items()} for row in rows] if renamed else rows


def _facets_at(facets: list[Facet], step: str | int) -> list[Facet]:
    found = []
    for facet in facets:
        branches = [each for choice in facet.choices for each in choice]
        found += facet.for_step(step) + _facets_at(facet.parts + branches, step)
    return found


def _cell(converter: Converter, facet: Facet, text: str, row: int, column: str) -> Any:
    if not text.strip() and "null" in facet.kinds:
        return None
    value = converter.convert(facet, text)
    is_left_as_text = isinstance(value, str) and "integer" in facet.kinds and "string" not in facet.kinds
    if is_left_as_text and number_from(text) is None and GROUPED_NUMBER.fullmatch(text.strip()):
        raise ValueError(
            f"row {row}, column {preview(column)}: {preview(text)} has a decimal comma or a thousands separator; "
            "write numbers with a decimal point and no separators, as in 1234.5, or declare the column as a string"
        )
    return value
