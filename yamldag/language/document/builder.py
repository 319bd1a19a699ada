"""Builds values from parser events, without recursion: anchors, merges, duplicate keys and the limits."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import yaml

from yamldag.core import limits
from yamldag.core.diagnostics import suggest
from yamldag.core.numbers import MAX_DIGITS, Number, Spelled, number_text, read_decimal, read_number
from yamldag.core.values import preview
from yamldag.language.document import syntax_errors
from yamldag.language.document.source import Flaw, Source
from yamldag.language.document.syntax_errors import explain_syntax_error, forbidden_character, too_deep

# What unquoted text means. Only text that can be written back exactly as typed becomes a number.


WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
NUMBER_STARTS = frozenset("-.0123456789")
INTEGER = re.compile(r"0|-?[1-9][0-9]*")
DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?")
BOOLEAN_TEXT = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def plain_scalar(text: str) -> Any:
    if text[:1] not in NUMBER_STARTS:
        return WORDS.get(text, text)
    if len(text) > MAX_DIGITS:
        return text
    if INTEGER.fullmatch(text):
        return int(text)
    return _decimal(text) if DECIMAL.fullmatch(text) else text


def json_scalar(text: str) -> Any:
    """As `plain_scalar`, but for JSON, where `1e3` and `-0` are numbers too."""
    number = read_number(text)
    return plain_scalar(text) if number is None else number


def _decimal(text: str) -> Number | str:
    try:
        number = read_decimal(text)
    except ValueError:
        return text
    return number if number_text(number) == text else Spelled(text)


def boolean_from(text: str) -> bool | None:
    """The boolean that text stands for where a schema wants one."""
    return BOOLEAN_TEXT.get(text.strip().lower())


def integer_from(text: str) -> int | None:
    """The whole number that text stands for where a schema wants one: `5.0` and `1e3` pass."""
    number = read_number(text)
    return int(number) if number is not None and number == int(number) else None


# What aliases expand to is weighed in characters, and every value weighs this much besides.
VALUE_WEIGHT = 32
WEIGHT_OF_ANY_FILE = 64 * limits.MIB
WEIGHT_PER_CHARACTER = 64
MERGE: Any = object()
REPEATED: Any = object()


class Anchored(NamedTuple):
    value: Any
    weight: int
    height: int
    scalar: Any = None


class Frame:
    """A list or mapping that is still open. In a mapping, `key` is None while a key is awaited."""

    __slots__ = ("height", "key", "key_events", "merged", "opening", "value", "weight_before")

    def __init__(self, value: Any, opening: Any, weight_before: int) -> None:
        self.value = value
        self.opening = opening
        self.weight_before = weight_before
        self.height = 1
        self.merged: Any = None
        self.key: Any = None if isinstance(value, dict) else 0
        self.key_events: dict[Any, Any] = {}


def yaml_events(source: Source) -> Iterator[Any]:
    try:
        yield from iter(yaml.CBaseLoader(source.text).get_event, None)
    except yaml.MarkedYAMLError as error:
        raise explain_syntax_error(source, error) from None
    except (yaml.YAMLError, UnicodeError):
        raise forbidden_character(source.text) from None


class Builder:
    """Raises a `Flaw` that ends the reading, and keeps the others in `flaws`. An alias shares its anchor's value."""

    def __init__(self, source: Source, resolve: Callable[[str], Any] = plain_scalar) -> None:
        self.source = source
        self.resolve = resolve
        self.flaws: list[Flaw] = []
        self.document_starts: list[int] = []
        self.top = Frame([], None, 0)
        self.outer: list[Frame] = []
        self.anchors: dict[str, Anchored | None] = {}
        self.keys: dict[str, Any] = {}
        self.weight = 0
        self.spare_weight = min(WEIGHT_OF_ANY_FILE + WEIGHT_PER_CHARACTER * len(source.text), limits.OUTPUT_BYTES)

    def build(self, events: Iterable[Any]) -> list[Any]:
        """The value of each document."""
        handlers = {
            yaml.ScalarEvent: self.on_scalar,
            yaml.MappingStartEvent: self.on_open,
            yaml.SequenceStartEvent: self.on_open,
            yaml.MappingEndEvent: self.on_close,
            yaml.SequenceEndEvent: self.on_close,
            yaml.AliasEvent: self.on_alias,
            yaml.DocumentStartEvent: self.on_document,
        }
        for event in events:
            if handler := handlers.get(type(event)):
                handler(event)
        return list(self.top.value)

    def scalar(self, event: Any) -> Any:
        return event.value if event.style else self.resolve(event.value)

    def collection(self, event: Any) -> Any:
        return {} if type(event) is yaml.MappingStartEvent else []

    def finished(self, frame: Frame, closing: Any) -> Any:
        return frame.value if frame.merged is None else self._with_merged(frame)

    def on_document(self, event: Any) -> None:
        self.document_starts.append(event.start_mark.index)

    def on_scalar(self, event: Any) -> None:
        weight = VALUE_WEIGHT + len(event.value)
        self.weight += weight
        if event.tag:
            self.flaws.append(syntax_errors.tag(self.source.text, event.start_mark.index))
        if event.anchor:
            self._note_anchor(event, Anchored(self.scalar(event), weight, 0, event))
        if self.top.key is None:
            self.take_key(event)
        else:
            self._add(self.scalar(event))

    def on_open(self, event: Any) -> None:
        if self.top.key is None:
            raise self._bad_key(event)
        if len(self.outer) >= limits.NESTING:
            raise too_deep(event.start_mark.index)
        if event.tag:
            self.flaws.append(syntax_errors.tag(self.source.text, event.start_mark.index))
        if event.anchor:
            self._note_anchor(event, None)
        self.outer.append(self.top)
        self.top = Frame(self.collection(event), event, self.weight)
        self.weight += VALUE_WEIGHT

    def on_close(self, event: Any) -> None:
        frame, self.top = self.top, self.outer.pop()
        value = self.finished(frame, event)
        anchor = frame.opening.anchor
        if anchor and self.anchors[anchor] is None:
            self.anchors[anchor] = Anchored(value, self.weight - frame.weight_before, frame.height)
        self._rise(value, frame.height)
        self._add(value)

    def on_alias(self, event: Any) -> None:
        anchored = self._anchored(event)
        self.weight += anchored.weight
        self.spare_weight -= anchored.weight
        if self.spare_weight < 0:
            hint = "repeat less through aliases, or keep large data in a file of its own"
            raise _at(event, "alias-expansion", "aliases expand this file to too large a value", hint)
        if self.top.key is None:
            if anchored.scalar is None:
                raise self._bad_key(event)
            self.take_key(anchored.scalar)
            return
        self._rise(anchored.value, anchored.height)
        if len(self.outer) + self.top.height - 1 > limits.NESTING:
            raise too_deep(event.start_mark.index)
        self._add(anchored.value)

    def take_key(self, event: Any) -> None:
        # The same few keys recur in every node, so they share their text.
        top, key = self.top, self.keys.setdefault(event.value, event.value)
        if key == "<<" and not event.style:
            key = MERGE
        if top.opening.flow_style and self.source.text[event.start_mark.index - 1] == "?":
            raise _at(event, "yaml-syntax", "inside { } or [ ], YAML drops the '?' before this", syntax_errors.QUOTE_IT)
        if key in top.key_events:
            self.flaws.append(self._duplicate(top.key_events[key], event))
            key = REPEATED
        top.key_events[key] = event
        top.key = key

    def _add(self, value: Any) -> None:
        top, key = self.top, self.top.key
        if key == 0:
            top.value.append(value)
            return
        top.key = None
        if key is MERGE:
            top.merged = value if isinstance(value, list) else [value]
        elif key is not REPEATED:
            top.value[key] = value

    def _rise(self, value: Any, height: int) -> None:
        """Note how many levels lie below the open collection. What is merged into it adds none."""
        if self.top.key is MERGE:
            height -= 2 if isinstance(value, list) else 1
        if height >= self.top.height:
            self.top.height = height + 1

    def _with_merged(self, frame: Frame) -> Any:
        """A mapping's own keys beat merged ones, and an earlier merge beats a later one."""
        result = self.collection(frame.opening)
        for mapping in frame.merged:
            if isinstance(mapping, dict):
                result.update({key: value for key, value in mapping.items() if key not in result})
            else:
                hint = "write <<: *name, or <<: [*first, *second], where each anchor marks a mapping"
                self.flaws.append(_at(frame.key_events[MERGE], "bad-merge", "'<<' can only merge mappings", hint))
        result.update(frame.value)
        return result

    def _note_anchor(self, event: Any, anchored: Anchored | None) -> None:
        """libyaml ends a name at a colon and reads the rest as the value, where YAML itself goes on."""
        if self.source.text.startswith(f"&{event.anchor}:", event.start_mark.index):
            raise _at(event, "yaml-syntax", "an anchor's name can't hold a colon", "use letters, digits, - and _")
        self.anchors[event.anchor] = anchored

    def _anchored(self, alias: Any) -> Anchored:
        if anchored := self.anchors.get(alias.anchor):
            return anchored
        if alias.anchor in self.anchors:
            message = "this alias stands inside its own anchor, so it would expand for ever"
            raise _at(alias, "alias-expansion", message, "move the alias out of the anchored value")
        hint = f"{suggest(alias.anchor, self.anchors, 'anchors')} (if the * is text, put the value in quotes)"
        raise _at(alias, "unknown-anchor", f"no anchor {preview(alias.anchor)} comes before this alias", hint)

    def _duplicate(self, first: Any, second: Any) -> Flaw:
        one, other = (self.source.line_number(event.start_mark.index) for event in (first, second))
        message = f"duplicate key {preview(second.value)}: it is on line {one} and again on line {other}"
        hint = "merge several with <<: [*first, *second]" if second.value == "<<" else "remove or rename one of them"
        return _at(second, "duplicate-key", message, hint)

    def _bad_key(self, event: Any) -> Flaw:
        before = max(event.start_mark.index - 1, 0)
        if self.source.text.startswith("{{", before):
            return syntax_errors.unquoted_braces(before)
        return _at(event, "bad-key", "a key must be text, not a list or a mapping", syntax_errors.QUOTE_IT)


class WaryBuilder(Builder):
    """For files that people write: also reports what YAML reads in a way that they did not mean."""

    def scalar(self, event: Any) -> Any:
        text, end = self.source.text, event.end_mark.index
        if event.style:
            if text[end : end + 1] == "#" and event.style in "'\"":
                self.flaws.append(syntax_errors.text_after_quote(end))
            return event.value
        if ("$<" in event.value or text[end : end + 1] in " \t") and (flaw := self._broken_reference(event)):
            self.flaws.append(flaw)
            return (event.value + text[end : flaw.end]).strip()
        return plain_scalar(event.value)

    def take_key(self, event: Any) -> None:
        if "$<" in event.value and not event.style:
            self._broken_reference(event)
            start, end = event.start_mark.index, event.end_mark.index
            # In `{text: Hello, $<name>}` the reference becomes a key with no value.
            if self.top.opening.flow_style and self.source.text[end : end + syntax_errors.REACH].lstrip()[:1] in (
                ",",
                "}",
            ):
                raise syntax_errors.cut_apart(start, end)
        Builder.take_key(self, event)

    def finished(self, frame: Frame, closing: Any) -> Any:
        if self.top.key == "run" and self._is_command():
            text, start = self.source.text, frame.opening.start_mark.index
            if flaw := syntax_errors.shell_test(text, start):
                while self.flaws and self.flaws[-1].start > start:  # The `!` of `[ ! -f x ]` is no second mistake.
                    self.flaws.pop()
                self.flaws.append(flaw)
                return text[start : flaw.end]
        return Builder.finished(self, frame, closing)

    def _is_command(self) -> bool:
        """Deeper inside `args`, a key named `run` is only data."""
        return all(frame.key != "args" for frame in self.outer[:-1])

    def _broken_reference(self, event: Any) -> Flaw | None:
        """A value that was cut off in block style can be mended. Any other cut spoils the structure too."""
        flaw = syntax_errors.broken_reference(self.source.text, event.start_mark.index, event.end_mark.index)
        if flaw and (flaw.code != "reference-cut-off" or (self.outer and self.top.opening.flow_style)):
            raise flaw
        return flaw


def _at(event: Any, code: str, message: str, hint: str) -> Flaw:
    return Flaw(event.start_mark.index, code, message, hint, end=event.end_mark.index)
