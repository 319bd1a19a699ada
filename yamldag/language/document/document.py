"""A parsed document, and places in it that diagnostics can point at."""

from collections.abc import Mapping
from typing import Any, Self, TypedDict, Unpack

from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, Severity
from yamldag.core.values import normalize, to_text
from yamldag.language.document.positions import Spans, find_nearest
from yamldag.language.document.source import KeyPath, Source, TextError, path_text

SHOWN_STEPS = 12


class Focus(TypedDict, total=False):
    """Narrows a diagnostic from a value to its key, or to the occurrence of `highlight` nearest to `offset`."""

    key: bool
    highlight: str | None
    offset: int | None


class Document:
    """A value with the file that it came from. Do not change `value`: aliases share lists and mappings."""

    __slots__ = ("_number", "_spans", "name", "value")

    def __init__(self, name: str, value: Any, spans: Spans | None = None, number: int = 0) -> None:
        self.name = name
        self.value = value
        self._spans = spans
        self._number = number

    @classmethod
    def from_value(cls, value: Any, name: str) -> Self:
        """Returns a document for a Python value. Its diagnostics give the key path in place of a line."""
        document = cls(name, None)
        document.value = _json_copy(value, Place(document, (), []))
        return document

    @property
    def text(self) -> str:
        """The text of the whole file, or "" if there is no file."""
        return self._spans.source.text if self._spans else ""

    def typed(self, at: KeyPath) -> str | None:
        """Returns the scalar at a path as it was typed. JSON's null gives None, since it is never meant as text."""
        value = self.value_at(at)
        if isinstance(value, list | dict):
            return None
        spans = self._spans
        if spans is None or spans.is_json:
            return None if value is None else to_text(value)
        # Only these have several spellings, so only these need the file to be parsed again.
        if value is None or (isinstance(value, bool) and spans.has_capital_booleans):
            located = spans.locate(self._number, at)
            return located.value.text if located.exact else None
        return to_text(value)

    def is_quoted(self, at: KeyPath) -> bool:
        """Whether the text at a path is in quotes. Text from JSON or Python always is."""
        if self._spans is None:
            return True
        span = self._spans.locate(self._number, at).value
        return self.text.endswith(("'", '"'), span.start, span.end)

    def diagnostic(
        self, at: KeyPath, severity: Severity, code: str, message: str, hint: str | None = None, **focus: Unpack[Focus]
    ) -> Diagnostic:
        if self._spans is None:
            where = f" (at {path_text(at)})" if at else ""
            return Diagnostic(self.name, 1, 1, severity, code, message + where, hint)
        located = self._spans.locate(self._number, at)
        span = located.value
        is_blank = span.start == span.end
        lacks_part = not located.exact and span.text is None
        if located.key and (focus.get("key") or is_blank or lacks_part):
            span = located.key
        start, end = self._spans.extent(span, focus.get("highlight"), focus.get("offset"))
        return self._spans.source.diagnostic(TextError(start, code, message, hint, end=end), severity)

    def value_at(self, at: KeyPath) -> Any:
        """Returns the value at a path, or None. Index 0 of a single value is that value, as in a list of one."""
        value = self.value
        for step in at:
            if isinstance(value, dict) and step != 0:
                value = value.get(step)
            elif isinstance(value, list):
                value = value[step] if isinstance(step, int) and 0 <= step < len(value) else None
            elif step != 0:
                return None
        return value


class TextDocument(Document):
    """A file that is plain text, such as a template. Every path refers to the whole text."""

    __slots__ = ("_source",)

    def __init__(self, name: str, text: str) -> None:
        super().__init__(name, text)
        self._source = Source(text, name)

    def diagnostic(
        self, at: KeyPath, severity: Severity, code: str, message: str, hint: str | None = None, **focus: Unpack[Focus]
    ) -> Diagnostic:
        highlight, offset = focus.get("highlight"), focus.get("offset") or 0
        # The offset counts in the text as it was saved, whose line ends may be two characters long.
        start = offset - self.value.count("\r\n", 0, offset)
        is_there = highlight and self._source.text.startswith(highlight, start)
        nearest = find_nearest(self._source.text, highlight, start) if highlight and not is_there else None
        start = start if nearest is None else nearest
        return self._source.diagnostic(
            TextError(start, code, message, hint, end=start + len(highlight or "")), severity
        )


class Place:
    """A path in a document, with the list (`found`) that collects its diagnostics."""

    __slots__ = ("at", "document", "found")

    def __init__(self, document: Document, at: KeyPath, found: list[Diagnostic]) -> None:
        self.document = document
        self.at = at
        self.found = found

    def reporting_to(self, found: list[Diagnostic]) -> "Place":
        return Place(self.document, self.at, found)

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.document, (*self.at, key), self.found)

    def error(self, code: str, message: str, hint: str | None = None, **focus: Unpack[Focus]) -> None:
        self.found.append(self.document.diagnostic(self.at, "error", code, message, hint, **focus))

    def warn(self, code: str, message: str, hint: str | None = None, **focus: Unpack[Focus]) -> None:
        self.found.append(self.document.diagnostic(self.at, "warning", code, message, hint, **focus))

    @property
    def line(self) -> int:
        """The line of the entry. The first use parses the file again, as a diagnostic does."""
        return self.document.diagnostic(self.at, "warning", "", "", key=True).line


def _json_copy(value: Any, place: Place) -> Any:
    if value is None or type(value) in (str, bool):
        return value
    if not isinstance(value, Mapping | list | tuple):
        plain = _normalized(value, place)
        if isinstance(plain, bytes):
            raise _unusable_value(place, "it holds bytes; give text instead")
        return _json_copy(plain, place) if isinstance(plain, list | dict) else plain
    if len(place.at) >= limits.NESTING:
        raise _unusable_value(place, f"it is nested more than {limits.NESTING} levels deep, or contains itself")
    if isinstance(value, Mapping):
        keys = value if all(type(key) is str for key in value) else _normalized(dict.fromkeys(value), place)
        return {key: _json_copy(each, place / key) for key, each in zip(keys, value.values(), strict=True)}
    return [_json_copy(each, place / index) for index, each in enumerate(value)]


def _normalized(value: Any, place: Place) -> Any:
    try:
        return normalize(value)
    except ValueError as error:
        raise _unusable_value(place, str(error)) from None


def _unusable_value(place: Place, why: str) -> InvalidWorkflow:
    at = place.at[:SHOWN_STEPS]
    return InvalidWorkflow([place.document.diagnostic(at, "error", "bad-value", f"this value can't be used: {why}")])
