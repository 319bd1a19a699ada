"""From a file to text, and from text to documents."""

import codecs
import re
from pathlib import Path
from typing import Any

from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.language.document.builder import Builder, WaryBuilder, json_scalar, yaml_events
from yamldag.language.document.document import Document
from yamldag.language.document.positions import Spans, json_events, load_document
from yamldag.language.document.source import Flaw, Source

JSON_START = re.compile(r'\s*[\[{"]')
# How files that are not text begin, with the cause and its fix.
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
    """For data that could not be decoded: what it is and what to do, if its first bytes tell."""
    return next((words for start, words in BINARY_FORMATS.items() if data.startswith(start)), None)


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, or of a UTF-16 one with a BOM."""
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
        flaw = Flaw(len(before.text), "bad-encoding", "the file is not valid UTF-8 or UTF-16 text", "save it as UTF-8")
        raise InvalidWorkflow([before.diagnostic(flaw)]) from None


def parse_documents(text: str, name: str, found: list[Diagnostic]) -> list[Document]:
    """Every document that is not empty. Raises InvalidWorkflow only where reading can't go on."""
    return _parse(text, name, found, single=False)


def parse_document(text: str, name: str, found: list[Diagnostic]) -> Document:
    """The file's one document, whose value is None if the file is empty."""
    documents = _parse(text, name, found, single=True)
    return documents[0] if documents else Document(name, None)


def parse_yaml(text: str) -> Any:
    """The value of YAML that is data, in which references mean nothing. Raises ValueError."""
    reading = _Reading(Source(text, ""), Builder, single=True)
    if reading.flaws:
        first = reading.source.diagnostic(reading.flaws[0])
        raise ValueError(f"line {first.line}, column {first.column}: {first.message}; {first.hint}")
    return next(iter(reading.values.values()), None)


def _parse(text: str, name: str, found: list[Diagnostic], single: bool) -> list[Document]:
    if len(text) > limits.FILE_BYTES:
        found.append(_too_large(name))
        raise InvalidWorkflow(found)
    reading = _Reading(Source(text, name), WaryBuilder, single)
    found.extend(dict.fromkeys(map(reading.source.diagnostic, reading.flaws)))
    if reading.stopped:
        raise InvalidWorkflow(found)
    spans = Spans(reading.source, reading.is_json)
    return [Document(name, value, spans, number) for number, value in reading.values.items()]


class _Reading:
    """The outcome of reading a text. `values` holds the documents that are not empty, by their number."""

    def __init__(self, source: Source, builder: type[Builder], single: bool) -> None:
        self.source = source
        self.values: dict[int, Any] = {}
        self.flaws: list[Flaw] = []
        self.stopped = False
        self.is_json = bool(JSON_START.match(source.text)) and self._read_json()
        if not self.is_json:
            self._read_yaml(builder(source), single)

    def _read_json(self) -> bool:
        try:
            value, repeats_a_key = load_document(self.source.text)
        except ValueError:
            return False
        if repeats_a_key:
            builder = Builder(self.source, json_scalar)
            [value] = builder.build(json_events(self.source.text))
            self.flaws = builder.flaws
        self.values[0] = value
        return True

    def _read_yaml(self, builder: Builder, single: bool) -> None:
        self.flaws = builder.flaws
        try:
            values = builder.build(yaml_events(self.source))
        except Flaw as flaw:
            self.flaws.append(flaw)
            self.stopped = True
            return
        self.values = {number: value for number, value in enumerate(values) if value is not None}
        if single and len(self.values) > 1:
            start = builder.document_starts[list(self.values)[1]]
            hint = "remove this --- line, or move what follows it to a file of its own"
            self.flaws.append(Flaw(start, "second-document", "a second YAML document starts here", hint, end=start + 3))


def _too_large(name: str) -> Diagnostic:
    message = f"the file is larger than {limits.FILE_BYTES // limits.MIB} MiB"
    hint = "split it into sub-workflows, or move its data to a file that a node reads"
    return Diagnostic(name, 1, 1, "error", "file-too-large", message, hint)
