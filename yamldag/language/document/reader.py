"""Reads files as text, and parses text into documents."""

import codecs
import re
from pathlib import Path
from typing import Any

from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.language.document.builder import Builder, WorkflowFileBuilder, json_scalar, yaml_events
from yamldag.language.document.document import Document
from yamldag.language.document.positions import Spans, json_events, read_json_document
from yamldag.language.document.source import Source, TextError

JSON_START = re.compile(r'\s*[\[{"]')
# The first bytes of common binary files, with the cause and the fix for an error message.
BINARY_FORMATS = {
    b"\x1f\x8b": ("is compressed with gzip", "unpack it first, as with `gunzip -c`"),
    b"BZh91AY": ("is compressed with bzip2", "unpack it first, as with `bunzip2 -c`"),
    b"\xfd7zXZ": ("is compressed with xz", "unpack it first, as with `unxz -c`"),
    b"\x28\xb5\x2f\xfd": ("is compressed with zstd", "unpack it first, as with `unzstd -c`"),
    b"PK\x03\x04": ("is a ZIP archive or an Excel workbook", "unpack it, or export the sheet as CSV"),
    b"\xd0\xcf\x11\xe0": ("is an Excel or Word file", "export it as CSV or text"),
    b"%PDF-": ("is a PDF", "export its data as text"),
    b"PAR1": ("is in the Parquet format", "export it as CSV or JSON"),
    b"SQLite format 3\0": ("is a SQLite database", "query it with the sql tool"),
    b"\x89PNG": ("is an image", "check the file's name"),
    b"\xff\xd8\xff": ("is an image", "check the file's name"),
}


def binary_format(data: bytes) -> tuple[str, str] | None:
    """Returns the cause and the fix for data that is not text, if its first bytes show its format."""
    return next((words for start, words in BINARY_FORMATS.items() if data.startswith(start)), None)


def read_text(path: Path) -> str:
    """Returns the text of a UTF-8 file, or of a UTF-16 file with a BOM. Raises InvalidWorkflow."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        message = f"the file can't be read: {(error.strerror or str(error)).lower()}"
        found = Diagnostic(str(path), 1, 1, "error", "unreadable-file", message, "check the path and its permissions")
        raise InvalidWorkflow([found]) from None
    return decode_text(data, str(path))


def decode_text(data: bytes, name: str) -> str:
    if len(data) > limits.FILE_BYTES:
        raise InvalidWorkflow([_too_large(name)])
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if binary := binary_format(data):
            found = Diagnostic(name, 1, 1, "error", "bad-encoding", f"the file {binary[0]}", binary[1])
            raise InvalidWorkflow([found]) from None
        before = Source(error.object[: error.start].decode(encoding, "replace"), name)
        bad = TextError(
            len(before.text), "bad-encoding", "the file is not valid UTF-8 or UTF-16 text", "save it as UTF-8"
        )
        raise InvalidWorkflow([before.diagnostic(bad)]) from None


def parse_documents(text: str, name: str, found: list[Diagnostic]) -> list[Document]:
    """Returns the documents that are not empty. Adds errors to `found`, and raises InvalidWorkflow for fatal ones."""
    return _parse(text, name, found, single=False)


def parse_document(text: str, name: str, found: list[Diagnostic]) -> Document:
    """Like `parse_documents`, for a file with one document. Its value is None if the file is empty."""
    documents = _parse(text, name, found, single=True)
    return documents[0] if documents else Document(name, None)


def parse_yaml(text: str) -> Any:
    """Parses YAML data, in which `$<...>` is ordinary text. Raises ValueError."""
    result = _ParseResult(Source(text, ""), Builder, single=True)
    if result.errors:
        first = result.source.diagnostic(result.errors[0])
        raise ValueError(f"line {first.line}, column {first.column}: {first.message}; {first.hint}")
    return next(iter(result.values.values()), None)


def _parse(text: str, name: str, found: list[Diagnostic], single: bool) -> list[Document]:
    if len(text) > limits.FILE_BYTES:
        found.append(_too_large(name))
        raise InvalidWorkflow(found)
    result = _ParseResult(Source(text, name), WorkflowFileBuilder, single)
    found.extend(dict.fromkeys(map(result.source.diagnostic, result.errors)))
    if result.stopped:
        raise InvalidWorkflow(found)
    spans = Spans(result.source, result.is_json)
    return [Document(name, value, spans, number) for number, value in result.values.items()]


class _ParseResult:
    """Parses a text as JSON or else as YAML. `values` holds the documents that are not empty, by their number."""

    def __init__(self, source: Source, builder: type[Builder], single: bool) -> None:
        self.source = source
        self.values: dict[int, Any] = {}
        self.errors: list[TextError] = []
        self.stopped = False
        self.is_json = bool(JSON_START.match(source.text)) and self._read_json()
        if not self.is_json:
            self._read_yaml(builder(source), single)

    def _read_json(self) -> bool:
        try:
            value, repeats_a_key = read_json_document(self.source.text)
        except ValueError:
            return False
        if repeats_a_key:
            builder = Builder(self.source, json_scalar)
            [value] = builder.build(json_events(self.source.text))
            self.errors = builder.errors
        self.values[0] = value
        return True

    def _read_yaml(self, builder: Builder, single: bool) -> None:
        self.errors = builder.errors
        try:
            values = builder.build(yaml_events(self.source))
        except TextError as error:
            self.errors.append(error)
            self.stopped = True
            return
        self.values = {number: value for number, value in enumerate(values) if value is not None}
        if single and len(self.values) > 1:
            start = builder.document_starts[list(self.values)[1]]
            hint = "remove this --- line, or move what follows it to a file of its own"
            self.errors.append(
                TextError(start, "second-document", "a second YAML document starts here", hint, end=start + 3)
            )


def _too_large(name: str) -> Diagnostic:
    message = f"the file is larger than {limits.FILE_BYTES // limits.MIB} MiB"
    hint = "split it into sub-workflows, or move its data to a file that a node reads"
    return Diagnostic(name, 1, 1, "error", "file-too-large", message, hint)
