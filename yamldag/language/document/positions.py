"""Where each value of a file is written. The file is parsed again for this, and only when someone asks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import yaml

from yamldag.core.json_text import TOKEN, read_json
from yamldag.language.document.builder import Builder, Frame, yaml_events
from yamldag.language.document.source import KeyPath, Source

# Workflow files that are JSON, which libyaml reads slowly and not always rightly (surrogate pairs, tabs).


def load_document(text: str) -> tuple[Any, bool]:
    """The value of a file that is JSON, and whether it repeats a key. Raises ValueError for any other file."""
    repeats = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats
        result = dict(pairs)
        repeats = repeats or len(result) < len(pairs)
        return result

    return read_json(text, object_pairs_hook=mapping), repeats


def json_events(text: str) -> Iterator[Any]:
    """The events that a YAML parser would give for valid JSON."""
    yield yaml.DocumentStartEvent(_mark(0), _mark(0))
    for match in TOKEN.finditer(text):
        yield _event(match[0], _mark(match.start()), _mark(match.end()))


def _mark(index: int) -> Any:
    return yaml.Mark("", index, 0, 0, None, 0)


def _event(token: str, start: Any, end: Any) -> Any:
    if token == "{":
        return yaml.MappingStartEvent(None, None, True, start, end, flow_style=True)
    if token == "[":
        return yaml.SequenceStartEvent(None, None, True, start, end, flow_style=True)
    if token in ("}", "]"):
        return yaml.MappingEndEvent(start, end) if token == "}" else yaml.SequenceEndEvent(start, end)
    value, style = (read_json(token, check=False), '"') if token[0] == '"' else (token, "")
    return yaml.ScalarEvent(None, None, (True, False), value, start, end, style)


ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*(?:\s+(?:#.*)?)+)*")
ESCAPE = r"\\(?:u[dD][89abAB]..\\u....|x(?P<x>..)|u(?P<u>....)|U(?P<U>.{8})|(?P<blank>[\sntrvfNLP_])|.)"
# By a scalar's style, the text that gives one character of its value.
CHARACTER = {'"': re.compile(rf"{ESCAPE}|\S"), "'": re.compile(r"''|\S"), "": re.compile(r"\S")}
SOLID = CHARACTER[""]


class Span(NamedTuple):
    """A stretch of the file. For a scalar, `text` is what it says and `style` its quote or block sign."""

    start: int
    end: int
    text: str | None = None
    style: str = ""


class SpanList(list[Any]):
    __slots__ = ("span",)
    span: tuple[int, int]


class Located(NamedTuple):
    """The nearest thing to a path that the file holds."""

    value: Span
    key: Span | None
    exact: bool


class SpanBuilder(Builder):
    """Builds a tree of the values' shape, with spans for scalars.

    A mapping holds its own span under None and that of each key under `(key,)`, so merges carry them along.
    Spans are bare tuples here, which the garbage collector stops visiting: a large file has millions.
    """

    def scalar(self, event: Any) -> Any:
        return event.start_mark.index, event.end_mark.index, event.value, event.style

    def collection(self, event: Any) -> Any:
        return {} if type(event) is yaml.MappingStartEvent else SpanList()

    def take_key(self, event: Any) -> None:
        self.top.value.setdefault((event.value,), self.scalar(event))
        Builder.take_key(self, event)

    def finished(self, frame: Frame, closing: Any) -> Any:
        tree = Builder.finished(self, frame, closing)
        span = frame.opening.start_mark.index, closing.end_mark.index
        if isinstance(tree, dict):
            tree[None] = span
        else:
            tree.span = span
        return tree


class Spans:
    def __init__(self, source: Source, is_json: bool) -> None:
        self.source = source
        self.is_json = is_json

    @cached_property
    def _trees(self) -> list[Any]:
        return SpanBuilder(self.source).build(
            json_events(self.source.text) if self.is_json else yaml_events(self.source)
        )

    @cached_property
    def has_capital_booleans(self) -> bool:
        return any(word in self.source.text for word in ("True", "TRUE", "False", "FALSE"))

    def locate(self, document: int, at: KeyPath) -> Located:
        located = _follow(self._trees[document], at)
        if not located.exact:
            for index in range(len(at) - 1):
                if at[index : index + 2] == ("args", "run"):
                    shorthand = _follow(self._trees[document], at[:index] + at[index + 1 :])
                    return shorthand if shorthand.exact else located
        return located

    def extent(self, span: Span, word: str | None, offset: int | None) -> tuple[int, int]:
        """The start and end of a span's own text, or of a word in it."""
        text = self.source.text
        prefix = ANCHOR_AND_TAG.match(text, span.start, span.end)
        start = prefix.end() if prefix and prefix.end() < span.end else span.start
        narrowed = None
        if word and word.strip() and span.text:
            narrowed = _word_extent(text, span._replace(start=start), span.text, word.strip(), offset or 0)
        return narrowed or (start, span.end)


def _follow(tree: Any, at: KeyPath) -> Located:
    key = None
    for step in at:
        if isinstance(tree, dict) and step in tree:
            tree, key = tree[step], Span(*tree[step,])
        elif isinstance(tree, list) and isinstance(step, int) and 0 <= step < len(tree):
            tree, key = tree[step], None
        elif step != 0 or isinstance(tree, list):  # A lone value is the first item of the list that it became.
            return Located(_span_of(tree), key, exact=False)
    return Located(_span_of(tree), key, exact=True)


def _span_of(tree: Any) -> Span:
    return Span(*(tree[None] if isinstance(tree, dict) else getattr(tree, "span", tree)))


def _word_extent(text: str, span: Span, value: str, word: str, offset: int) -> tuple[int, int] | None:
    """Folding and indentation change only blanks, so the nth solid character of a value is the nth in the file."""
    index = nearest_word(value, word, offset)
    if index is None:
        return None
    start = span.start
    if span.style:
        start = text.index("\n", start) + 1 if span.style in "|>" else start + 1
    written = filter(_is_solid, CHARACTER.get(span.style, SOLID).finditer(text, start, span.end))
    before = _solid_length(value[:index])
    characters = list(islice(written, before, before + _solid_length(word)))
    return (characters[0].start(), characters[-1].end()) if characters else None


def nearest_word(value: str, word: str, offset: int) -> int | None:
    """Where the word is in the value. A whole word beats a part of another."""
    for pattern in (rf"(?<!\w){re.escape(word)}(?!\w)", re.escape(word)):
        if starts := [match.start() for match in re.finditer(pattern, value)]:
            return min(starts, key=lambda start: abs(start - offset))
    return None


def _solid_length(text: str) -> int:
    return sum(map(len, text.split()))


def _is_solid(character: re.Match[str]) -> bool:
    if character.lastgroup is None:
        return True
    return character.lastgroup != "blank" and not chr(int(character[character.lastgroup], 16)).isspace()


# Where the entries of a file stand in its very characters. Unlike `spans`, it follows no alias or merge.


KEEPS_BLANK_LINES = re.compile(r"(?:&\S+\s+)?[|>]\d?\+")


@dataclass(slots=True)
class Piece:
    """A value, from its anchor if it has one to its last character."""

    start: int
    end: int
    # Spread over lines by indentation: a block mapping, list or text.
    is_block: bool = False
    # Of a mapping: each key that is written in it, `<<` too.
    entries: dict[str, "Pair"] | None = None
    parts: list["Piece"] = field(default_factory=list)
    text: str = ""


@dataclass(slots=True)
class Pair:
    key: Piece
    value: Piece


def layout_of(text: str, is_json: bool) -> Piece:
    """The text must be one valid document."""
    events = json_events(text) if is_json else yaml.parse(text, yaml.CBaseLoader)
    return _piece(next(event for event in events if isinstance(event, yaml.NodeEvent)), events, text)


def _piece(event: Any, events: Iterator[Any], text: str) -> Piece:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, yaml.AliasEvent):
        return Piece(start, end)
    if isinstance(event, yaml.ScalarEvent):
        is_block = event.style in ("|", ">")
        return Piece(start, _end_of_block_text(text, start, end) if is_block else end, is_block, text=event.value or "")
    parts = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        parts.append(_piece(inner, events, text))
    closing: Any = inner
    # A block collection ends, for the parser, where the next thing starts: past any comments.
    end = closing.end_mark.index if event.flow_style else parts[-1].end
    piece = Piece(start, end, not event.flow_style, parts=parts)
    if isinstance(event, yaml.MappingStartEvent):
        piece.entries = {key.text: Pair(key, value) for key, value in zip(parts[::2], parts[1::2], strict=True)}
    return piece


def _end_of_block_text(text: str, start: int, end: int) -> int:
    written = text[start:end]
    kept = written.removesuffix("\n").removesuffix("\r") if KEEPS_BLANK_LINES.match(written) else written.rstrip()
    return start + len(kept)
