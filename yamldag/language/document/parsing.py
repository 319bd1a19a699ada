"""Implements the `parse` key: reads a tool's text output as JSON, YAML, lines or CSV.

The `csv` module splits the rows. This file finds the delimiter and the header, and converts rows in batches.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from yamldag.core import limits
from yamldag.core.diagnostics import counted
from yamldag.core.json_text import read_json
from yamldag.core.values import kind_of, normalize, preview
from yamldag.language.document.columns import CellError, Column, NumberColumn, column_for
from yamldag.language.document.reader import binary_format, parse_yaml
from yamldag.language.schemas.subschema import ALL_KINDS, JsonSchema, Subschema

# On a tie the first wins: the rarer a character is in ordinary text, the likelier it is the delimiter.
DELIMITERS = "\t;,"
DECLARED_DELIMITER = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
LINE_BREAK = re.compile(r"\r\n?|\n")
SAMPLE_LINES = 200
# Small enough that no single call keeps other threads waiting.
BATCH_ROWS = 2000
CHUNK_CHARACTERS = 1 << 16
QUOTE_HINT = 'put the whole cell in quotes, and write a quote inside it as ""'

Options = Mapping[str, Any]
# A format's name, or a mapping from that name to its options.
ParseSetting = str | Mapping[str, Mapping[str, Any]]


def format_of(setting: ParseSetting) -> str:
    return setting if isinstance(setting, str) else next(iter(setting))


def parse_output(setting: ParseSetting, text: Any, schema: JsonSchema | None, strict: bool = True) -> Any:
    """Returns the parsed and normalized value of a text. Raises ValueError with a complete message.

    `schema` gives CSV columns their types. Unless `strict`, a cell that is not of its type stays text.
    """
    form = format_of(setting)
    try:
        text = text.decode() if isinstance(text, bytes) else text
        if not isinstance(text, str):
            raise ValueError(f"it is {kind_of(text)} already, not text; remove parse")
        if form == "csv":
            return parse_csv(text, schema, None if isinstance(setting, str) else setting[form], strict)
        return _lines(text) if form == "lines" else read_json(text) if form == "json" else normalize(parse_yaml(text))
    except UnicodeDecodeError:
        cause, fix = binary_format(text) or ("is not UTF-8 text", "convert it, or give file.read its encoding")
        raise ValueError(f"the output can't be read as {form}: it {cause}; {fix}") from None
    except ValueError as problem:
        raise ValueError(f"the output can't be read as {form}: {problem}") from None


def _lines(text: str) -> list[str]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\r\n")
    return text.split("\n") if text else []


class CsvRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


class RowBatch(NamedTuple):
    """Consecutive rows from the CSV reader, including blank ones."""

    first_line: int
    rows: list[list[str]]

    def numbered(self) -> Iterator[CsvRow]:
        """Yields the rows that are not blank, with their lines. It is slow, so only samples and errors use it."""
        line = self.first_line
        for cells in self.rows:
            if any(map(str.strip, cells)):
                yield CsvRow(line, cells)
            line += 1 + len(LINE_BREAK.findall(",".join(cells)))

    def line_of(self, index: int, text: str) -> int:
        """Returns the first line that has this text in the column at this index."""
        return next((row.line for row in self.numbered() if row.cells[index] == text), self.first_line)


class RowSchema:
    """The columns that the schema of a list of rows declares."""

    def __init__(self, schema: JsonSchema | None) -> None:
        self._subschemas = _subschemas_at([Subschema(schema, schema)], 0) if schema else []
        subschemas = [each for subschema in self._subschemas for each in (subschema, *subschema.parts)]
        required = [name for each in subschemas for name in each.schema.get("required", ())]
        self.names = list(dict.fromkeys([*(name for each in subschemas for name in each.properties), *required]))
        self._folded = {name.casefold() for name in self.names}
        self.required = {name.casefold() for name in required}

    def matches(self, row: CsvRow) -> int:
        """Returns how many of the declared columns a row names."""
        return len(self._folded.intersection(map(str.casefold, row.names)))

    def header_in(self, rows: Sequence[CsvRow]) -> CsvRow | None:
        """Returns the row that is certainly the header, because it names the declared columns."""
        best = max(rows, key=self.matches, default=None)
        if best is None or not self.matches(best):
            return None
        if best is rows[0]:
            return best
        if not self.required <= set(map(str.casefold, best.names)):
            return None
        # One name alone might be a value, unless the rows above it have one cell each.
        is_below_title = all(row.filled == 1 for row in rows if row.line < best.line)
        return best if self.matches(best) > 1 or is_below_title else None

    def with_schema_spelling(self, names: list[str]) -> list[str]:
        """Renames each column that differs from a declared one only by case, unless the header has it twice."""
        lacking = {name.casefold(): name for name in self.names if name not in names}
        counts = Counter(map(str.casefold, names))
        is_renamed = [name not in self.names and counts[name.casefold()] == 1 for name in names]
        return [lacking.get(n.casefold(), n) if renamed else n for n, renamed in zip(names, is_renamed, strict=True)]

    def column(self, name: str, options: Options, strict: bool) -> Column | None:
        subschemas = _subschemas_at(self._subschemas, name)
        typed = [subschema for subschema in subschemas if subschema.kinds != ALL_KINDS or "format" in subschema.schema]
        if not typed or typed[-1].written is False:
            return None
        # Under alternatives, a cell that does not fit this schema may fit another.
        return column_for(typed[-1], options, strict and len(subschemas) == 1)


def _subschemas_at(subschemas: list[Subschema], step: str | int) -> list[Subschema]:
    found = []
    for subschema in subschemas:
        branches = [each for choice in subschema.choices for each in choice]
        found += subschema.for_step(step) + _subschemas_at(subschema.parts + branches, step)
    return [subschema for subschema in found if subschema.written is not True]


def parse_csv(
    text: str, schema: JsonSchema | None = None, options: Options | None = None, strict: bool = True
) -> list[dict[str, Any]]:
    """Returns the rows of a CSV text as mappings. The arguments are those of `_read_csv`."""
    lines = chain.from_iterable(io.StringIO(chunk, newline="") for chunk in _chunks(text))
    return list(chain.from_iterable(_read_csv(lines, schema, options or {}, strict)))


def _chunks(text: str) -> Iterator[str]:
    """Splits a text at line ends. A StringIO of the whole text would take four bytes for each character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + CHUNK_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def _read_csv(
    lines: Iterator[str], schema: JsonSchema | None, options: Options, strict: bool = True
) -> Iterator[list[dict[str, Any]]]:
    """Yields batches of rows, each row a mapping keyed by the header. Raises ValueError, which names the line.

    `lines` keep their line ends. `schema` is that of the whole list; it types the columns, but is not checked here.
    Unless `strict`, a cell that is not of its column's type stays text.
    """
    # The limit is process-wide, and 128 KiB unless raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.OUTPUT_BYTES))
    first = next(lines, "").removeprefix("\ufeff")
    if "\0" in first:
        raise ValueError("line 1 has NUL characters, so this is binary data or UTF-16; for UTF-16, set `encoding`")
    declared = DECLARED_DELIMITER.fullmatch(first)
    skipped = max(int(options.get("skip", 0)), bool(declared))
    lines = islice(chain([first], lines), skipped, None)
    sample = list(islice(lines, SAMPLE_LINES))
    row_schema, given = RowSchema(schema), options.get("columns")
    delimiter = options.get("delimiter") or (declared[1] if declared else _delimiter(sample, row_schema, options))
    rows = _sample_rows(sample, delimiter, skipped)
    header = (rows[0] if rows else None) if given else _header(rows, row_schema, strict)
    # In `a, b` the spaces belong to the delimiter.
    is_spaced = bool(header and header.cells[1:] and all(cell.startswith(" ") for cell in header.cells[1:]))
    if header:
        sample, skipped = sample[header.line - skipped - 1 :], header.line - 1
    batches = _batches(chain(sample, lines), delimiter, is_spaced, skipped)
    for batch in batches:
        if top := next(batch.numbered(), None):
            is_header = not given or top.names == list(given)
            body = _rows_below(top, batch) if is_header else batch
            table = CsvTable(CsvRow(0, list(given)) if given else top, body, row_schema, options, strict)
            yield from table.read(chain([body], batches), delimiter)


def _rows_below(header: CsvRow, batch: RowBatch) -> RowBatch:
    index = batch.rows.index(header.cells)
    return RowBatch(header.line + 1 + len(LINE_BREAK.findall(",".join(header.cells))), batch.rows[index + 1 :])


def _batches(lines: Iterable[str], delimiter: str, is_spaced: bool, lines_before: int) -> Iterator[RowBatch]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    while True:
        batch = RowBatch(lines_before + reader.line_num + 1, [])
        try:
            batch.rows.extend(islice(reader, BATCH_ROWS))
        except csv.Error as error:
            *_, failed = RowBatch(batch.first_line, [*batch.rows, ["?"]]).numbered()
            is_open = "end of data" in str(error) or "field limit" in str(error)
            cause = "a quote is never closed" if is_open else "a cell continues after its closing quote"
            raise ValueError(f"line {failed.line}: {cause}; {QUOTE_HINT}") from None
        if not batch.rows:
            return
        yield batch


def _sample_rows(sample: list[str], delimiter: str, lines_before: int = 0) -> list[CsvRow]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The full read reports it.
        rows.extend(csv.reader(sample, delimiter=delimiter))
    return list(RowBatch(lines_before + 1, rows).numbered())


def _delimiter(sample: list[str], schema: RowSchema, options: Options) -> str:
    """Returns the delimiter that best fits the first lines."""

    def evidence(delimiter: str) -> tuple[object, ...]:
        rows = _sample_rows(sample, delimiter)
        if "columns" in options:
            return (sum(len(row.cells) == len(options["columns"]) for row in rows), delimiter == ",")
        header = schema.header_in(rows)
        named = schema.matches(header) if header else 0
        widths = [len(row.cells) for row in rows if not header or row.line >= header.line]
        # The sample may end inside a quoted cell.
        widths = widths[:-1] if len(sample) == SAMPLE_LINES and widths[1:] else widths
        if delimiter == "|" and named < 2:
            return (-1,)
        if not widths or widths[0] == 1:
            # One column, or a title above the table. A comma is the usual delimiter, but not beside decimal commas.
            is_table = len(widths) > 2 and widths[-1] == widths[-2] > 1 and not header
            return (named, 0, is_table and delimiter != options.get("decimal"), delimiter == usual)
        return (named, 1 + (len(set(widths)) == 1), widths[0], False)

    usual = ";" if options.get("decimal") == "," else ","
    return max(DELIMITERS + "|", key=evidence)


def _header(rows: list[CsvRow], schema: RowSchema, strict: bool) -> CsvRow | None:
    """Returns the first row, unless the schema shows that there is a title above the header."""
    if header := schema.header_in(rows):
        return header
    if not rows:
        return None
    first = rows[0]
    if first.filled == 1 and first.names[0] and (wider := next((row for row in rows if row.filled > 1), None)):
        raise ValueError(
            f"line {first.line} has one cell and line {wider.line} has {len(wider.cells)}; if a title is above "
            f"the header, set `parse: {{csv: {{skip: {wider.line - 1}}}}}` or name the columns in `returns`; "
            "if there is one column, put its values in quotes or set `delimiter`"
        )
    # Optional columns may all be absent, but a number among their names shows a row of data.
    is_data = len(schema.names) > 1 and any(name[:1].isdigit() for name in first.names)
    if strict and (schema.required or is_data) and not schema.matches(first):
        raise ValueError(
            f"the header on line {first.line}, which starts with {preview(first.cells[0])}, "
            f"has none of the columns in `returns` ({', '.join(schema.names)}); "
            "under `parse: {csv: ...}`, set `columns` if the file has no header, or else `skip` or `delimiter`"
        )
    return first


class CsvTable:
    """Turns the rows below a header into mappings. A header with line 0 comes from the `columns` option."""

    def __init__(self, header: CsvRow, first: RowBatch, schema: RowSchema, options: Options, strict: bool) -> None:
        self._header = header
        self._width = len(header.cells)
        self._names = schema.with_schema_spelling(_column_names(header, first.rows))
        columns = enumerate(schema.column(name, options, strict) for name in self._names)
        self._columns = {index: column for index, column in columns if column}
        # The line of each column's first ambiguous cell.
        self._ambiguous: dict[int, int] = {}

    def read(self, batches: Iterable[RowBatch], delimiter: str) -> Iterator[list[dict[str, Any]]]:
        # Rows are held back while a column has an ambiguous cell, and its notation is still unknown.
        held: list[list[Sequence[Any]]] = []
        for batch in batches:
            if rows := self._full_rows(batch):
                held.append(self._convert(rows, batch))
            if all(self._columns[index].notations for index in self._ambiguous):
                yield from self._resolve_held(held)
        numbers = [column for column in self._columns.values() if isinstance(column, NumberColumn)]
        if delimiter != ";" and not any("," in column.notations for column in numbers):
            # With no sign of decimal commas, 1.250 is an ordinary number.
            for column in numbers:
                column.notations |= {"."} if "." in (column.ambiguous or "") else set()
        yield from self._resolve_held(held)

    def _full_rows(self, batch: RowBatch) -> list[list[str]]:
        rows = batch.rows
        if set(map(len, rows)) == {self._width} and all([cells[0].strip() for cells in rows]):  # noqa: C419
            return rows
        # A lone `""` is an empty cell, where a blank line is no row.
        rows = [cells for cells in rows if "".join(cells).strip() or (cells == [""] and self._width == 1)]
        if set(map(len, rows)) - {self._width}:
            raise self._row_length_error(next(row for row in batch.numbered() if len(row.cells) != self._width))
        return rows

    def _convert(self, rows: list[list[str]], batch: RowBatch) -> list[Sequence[Any]]:
        cells: list[Sequence[Any]] = list(zip(*rows, strict=True))
        for index in range(len(self._names), self._width):
            if text := next(filter(str.strip, cells[index]), None):
                line = batch.line_of(index, text)
                raise ValueError(f"line {line} has a value in column {index + 1}, which has no name; give it one")
        for index, column in self._columns.items():
            try:
                cells[index] = column.convert(cells[index])
            except CellError as error:
                raise self._cell_error(batch.line_of(index, error.text), index, str(error)) from None
            if column.ambiguous and index not in self._ambiguous:
                self._ambiguous[index] = batch.line_of(index, column.ambiguous)
        return cells[: len(self._names)]

    def _resolve_held(self, held: list[list[Sequence[Any]]]) -> Iterator[list[dict[str, Any]]]:
        for index, line in self._ambiguous.items():
            column = self._columns[index]
            if len(column.notations) != 1:
                raise self._cell_error(line, index, f"{preview(column.ambiguous)} {column.ambiguity()}")
        while held:
            cells = held.pop(0)
            for index in self._ambiguous:
                cells[index] = self._columns[index].resolve(cells[index])
            yield list(map(dict, map(zip, repeat(self._names), zip(*cells, strict=True))))

    def _cell_error(self, line: int, index: int, cause: str) -> ValueError:
        return ValueError(f"line {line}, column {preview(self._names[index])}: {cause}")

    def _row_length_error(self, row: CsvRow) -> ValueError:
        source = f"the header on line {self._header.line} has" if self._header.line else "`columns` names"
        cells = counted(len(row.cells), "cell") + (f" ({preview(row.cells[0])})" if len(row.cells) == 1 else "")
        return ValueError(
            f"line {row.line} has {cells}, but {source} {self._width}; give each row one "
            "cell a column and quote a cell that holds the delimiter, or under `parse: {csv: ...}` set `delimiter`, "
            "or `skip` for title lines"
        )


def _column_names(header: CsvRow, rows: list[list[str]]) -> list[str]:
    """Returns the header's names, without the empty columns that a spreadsheet leaves at the right."""
    names = header.names
    while names[1:] and not names[-1] and not any("".join(cells[len(names) - 1 :]).strip() for cells in rows):
        names.pop()
    for name, count in Counter(names).items():
        if count > 1:
            what = f"the duplicate column {preview(name)}" if name else "several columns with no name"
            raise ValueError(
                f"line {header.line}: the header has {what}; give each column a name of its own, "
                "or set `parse: {csv: {skip: N}}` if the header is further down"
            )
    return names
