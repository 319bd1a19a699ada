"""Reads here-documents. A quoted one expands no variable, so one that holds a reference is rewritten as unquoted."""

import re
import zlib
from dataclasses import dataclass

from yamldag.language.shell.model import HOLE, Unsafe, Word
from yamldag.language.shell.quoting import Quoting, escape_in_here_document, here_document
from yamldag.language.shell.words import WordReader

DELIMITER_PART = re.compile(r"""'([^']*)'|"([^"\\]*)"|\\([^\n])|([^ \t\n|&;()<>'"\\`]+)""")
DELIMITER = re.compile(rf"(?:{DELIMITER_PART.pattern})++(?![\"'\\`(])")
LINE = re.compile(r"[^\n]*")
CONTINUED_LINE = re.compile(r"(?:[^\n\\]|\\.?)*+", re.DOTALL)
DELIMITER_HINT = "use a fixed word, as in <<EOF"


@dataclass(frozen=True, slots=True)
class HereDocument:
    """One whose `<<` has been read, and whose body starts on the next line."""

    start: int
    spelling: str
    strips_tabs: bool
    feeds: list[Word]

    @property
    def delimiter(self) -> str:
        return DELIMITER_PART.sub(r"\1\2\3\4", self.spelling)

    def feed(self, body: Word) -> None:
        self.feeds.append(Word(re.sub(r"(?m)^\t+", "", body.text), body.holes) if self.strips_tabs else body)


def read_opening(reader: WordReader, strips_tabs: bool, feeds: list[Word]) -> HereDocument:
    start, spelling = reader.at, reader.take(DELIMITER)
    if HOLE in spelling:
        raise Unsafe(start + spelling.index(HOLE), "a reference can't be a here-document's delimiter", DELIMITER_HINT)
    if not spelling or re.search(r"""\$['"{\[]""", spelling):
        raise Unsafe(start, "a here-document in the script has no plain delimiter", DELIMITER_HINT)
    return HereDocument(start, spelling, strips_tabs, feeds)


def read_body(reader: WordReader, document: HereDocument, in_substitution: bool) -> None:
    start, delimiter = reader.at, document.delimiter
    is_quoted = delimiter != document.spelling
    end = _find_last_line(reader, document, LINE if is_quoted else CONTINUED_LINE, in_substitution)
    if not is_quoted:
        with reader.within(start, end):
            document.feed(reader.quoted_text(here_document(delimiter, document.strips_tabs)))
    elif HOLE in (body := reader.text[start:end]):
        if not re.fullmatch(r"\w+", delimiter):
            delimiter = _unused_delimiter(body)
        reader.rewrite(document.start, document.start + len(document.spelling), delimiter)
        quoting = here_document(delimiter, document.strips_tabs, quoted_as=document.delimiter)
        document.feed(_escape_body(reader, start, body, quoting))
        if reader.at > end:
            reader.rewrite(end, reader.at, delimiter)
    else:
        document.feed(Word(body))
    reader.skip("\n")


def _find_last_line(reader: WordReader, document: HereDocument, line_pattern: re.Pattern[str], nested: bool) -> int:
    """Move past the delimiter, and return where its line starts. Bash lets the end of the text stand for it."""
    delimiter = document.delimiter
    while reader.peek():
        start, line = reader.at, reader.take(line_pattern).replace("\\\n", "")
        line = line.lstrip("\t") if document.strips_tabs else line
        if line == delimiter:
            return start
        if nested and line.startswith(delimiter) and ")" in line:
            message = f"versions of bash disagree on whether a line with '{delimiter}' and ) ends a here-document"
            raise Unsafe(start, message, "put the ) on a line of its own, or choose another delimiter")
        reader.skip("\n")
    return reader.at


def _unused_delimiter(body: str) -> str:
    lines, number = set(body.split()), zlib.crc32(body.encode(errors="replace"))
    while f"END_{number}" in lines:
        number += 1
    return f"END_{number}"


def _escape_body(reader: WordReader, at: int, body: str, quoting: Quoting) -> Word:
    for text in re.finditer(f"[^{HOLE}]+", body):
        reader.rewrite(at + text.start(), at + text.end(), escape_in_here_document(text[0]))
    return Word(body, tuple(reader.reference(at + hole.start(), quoting) for hole in re.finditer(HOLE, body)))
