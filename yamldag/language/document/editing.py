"""Applies a patch to a workflow's text, and keeps everything that it does not change byte for byte."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.core.json_text import read_json, write_json
from yamldag.language.document.positions import json_events
from yamldag.language.document.reader import parse_document
from yamldag.language.document.writing import INDENT, block_lines, indented, inline, same, value_lines

Merge = Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]]
Keys = tuple[str, ...]
LINE_END = re.compile(r"\r\n|\n|\r|\Z")
COLON = re.compile(r"\s*:")
COMMENT = re.compile(r"[ \t]+#[^\r\n]*")
BARE_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")
KEEPS_BLANK_LINES = re.compile(r"(?:&\S+\s+)?[|>]\d?\+")
# The length of the path to a node: its section and its id.
NODE_DEPTH = 2


class CannotEdit(Refused):
    """The change can't be made in this text without changing something else."""


@dataclass(slots=True)
class Element:
    """A value as it is written, from its anchor to its last character. Aliases and merges are not followed."""

    start: int
    end: int
    # Whether it is a mapping, list or scalar in block style.
    is_block: bool = False
    # For a mapping, the keys that are written in it, including `<<`.
    entries: dict[str, "Pair"] | None = None
    parts: list["Element"] = field(default_factory=list)
    text: str = ""


@dataclass(slots=True)
class Pair:
    key: Element
    value: Element


def apply_ops(text: str, ops: Iterable[Mapping[str, Any]], merge: Merge) -> str:
    """Returns the text with the operations applied. Raises CannotEdit or InvalidWorkflow.

    The operations must be valid for the workflow. `merge` returns a node with an update applied.
    """
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    text = text.removeprefix(bom)
    old = _read(text)
    if not (old and isinstance(old, dict)):
        raise CannotEdit("this text is not a workflow yet; start it with `nodes:`")
    for op in ops:
        new = _apply_op(old, op, merge)
        text, old = _edited(text, old, new, op["id"]), new
    return bom + text


def _read(text: str) -> Any:
    found: list[Diagnostic] = []
    value = parse_document(text, "<workflow>", found).value
    if found:
        raise InvalidWorkflow(found)
    return value


def _apply_op(workflow: Mapping[str, Any], op: Mapping[str, Any], merge: Merge) -> dict[str, Any]:
    name = op["id"]
    section = "finally" if name in (workflow.get("finally") or ()) else "nodes"
    nodes = dict(workflow.get(section) or {})
    if op["op"] == "remove":
        del nodes[name]
    else:
        nodes[name] = merge(nodes[name], op["node"]) if op["op"] == "update" else op["node"]
    return {**workflow, section: nodes}


def _edited(text: str, old: Any, new: Any, name: str) -> str:
    """Edits the text from `old` to `new`, and checks the result by parsing it again."""
    editor = _Editor(text)
    editor.change((), old, new)
    # A file with no final newline stays that way, unless a block scalar now needs one.
    for result in (editor.text.removesuffix(editor.added_line_end), editor.text):
        try:
            if same(_read(result), new):
                return result
        except InvalidWorkflow:
            break
    cause = "other parts of the file may share its text through an anchor (&)" if "&" in text else "of its layout"
    raise CannotEdit(f"the node {name} can't be edited in place, because {cause}; change it by hand, or use a patch")


class _Editor:
    """Edits a text one step at a time. It parses again after each step, so positions are never stale."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._is_json = _is_json(text)
        self._layout: Element | None = None
        self._newline = self._line_end(0)[0] or "\n"
        self._step = self._indentation()
        self.added_line_end = "" if text.endswith(("\n", "\r")) else self._newline
        if self.added_line_end:
            self._end_last_line()

    def change(self, keys: Keys, old: Any, new: Any) -> None:
        if keys and not self._can_edit_by_key(keys, old, new):
            self._replace(keys, old, new)
            return
        written = self._at(keys).entries or {}
        for key, value in new.items():
            if key in old and (old[key] is value or same(old[key], value)):
                continue
            if key in written:
                self.change((*keys, key), old[key], value)
            else:
                self._append(self._at(keys), key, value)
        for key in (key for key in old if key not in new):
            self._delete(self._at(keys), key)

    def _can_edit_by_key(self, keys: Keys, old: Any, new: Any) -> bool:
        element = self._at(keys)
        if not (element.entries and isinstance(new, dict) and new):
            return False
        # A key that comes from a merge can be overridden, but not removed.
        if "<<" in element.entries and len(keys) >= NODE_DEPTH and not old.keys() <= new.keys():
            return False
        if element.is_block or len(keys) < NODE_DEPTH or not self._at(keys[:-1]).is_block:
            return True
        # References need quotes in flow style, so switch to block style unless that loses a comment or an anchor.
        gains_reference = any("$<" in inline(value) for key, value in new.items() if old.get(key) != value)
        return not gains_reference or bool(re.search(r"[\s{\[,][#&*]", f" {self.text[element.start : element.end]}"))

    def _replace(self, keys: Keys, old: Any, value: Any) -> None:
        parent = self._at(keys[:-1])
        pair = _entries(parent)[keys[-1]]
        element, colon = pair.value, COLON.match(self.text, pair.key.end)
        if not colon:
            raise CannotEdit(f"the key {keys[-1]} has no colon after it; give it a value by hand")
        is_empty = element.start == element.end
        if not parent.is_block:
            self._splice(element.start, element.end, " " * is_empty + self._flow_text(value, pair))
            return
        if self._has_commented_items(element) and isinstance(old, list) and isinstance(value, list) and value:
            self._replace_items(pair, colon.end(), old, value)
            return
        head, *rest = value_lines(value, self._step)
        if not (rest or element.is_block or is_empty):
            self._splice(element.start, element.end, head.lstrip())
            return
        first_line = (colon.end(), self._line_end(colon.end()).start())
        comment = COMMENT.search(self.text, *first_line) if element.is_block else COMMENT.match(self.text, element.end)
        lines = [head + (comment[0] if comment else ""), *indented(rest, self._column(pair.key))]
        self._splice(colon.end(), self._line_end(element.end).start(), self._newline.join(lines))

    def _has_commented_items(self, element: Element) -> bool:
        if element.entries is not None or not element.parts or self.text.startswith("&", element.start):
            return False
        # Comments may also be between the key and the first item, and after the last.
        above = self.text[: element.start].rstrip().splitlines()[-1].lstrip().startswith("#")
        return bool(
            self._comments_in(element) or (element.is_block and (above or COMMENT.match(self.text, element.end)))
        )

    def _comments_in(self, element: Element) -> list[str]:
        if not element.parts:
            return []
        found, at = [], element.start
        for part in element.parts:
            found += BARE_COMMENT.findall(self.text, at, part.start) + self._comments_in(part)
            at = part.end
        return found + BARE_COMMENT.findall(self.text, at, element.end)

    def _replace_items(self, pair: Pair, start: int, old: list[Any], new: list[Any]) -> None:
        """Rewrites a list with one item on each line. A comment stays with its item, and is removed with it."""
        element, end = pair.value, self._line_end(pair.value.end).start()
        column = self._column(element) if element.is_block else self._column(pair.key) + self._step
        edges = [start, *(edge for part in element.parts for edge in (part.start, part.end)), end]
        gaps = [LINE_END.split(self.text[left:right]) for left, right in zip(edges[::2], edges[1::2], strict=True)]
        # A gap's first line belongs to what is before it, and its other lines to what follows.
        beside = ["".join(COMMENT.findall(gap[0])) for gap in gaps]
        above = [BARE_COMMENT.findall("\n".join(gap[1:])) for gap in gaps]
        lines: list[str] = []
        for value, index in zip(new, _origins(old, new), strict=True):
            written = list(block_lines([value], self._step))
            if index is not None:
                part = element.parts[index]
                if (
                    element.is_block
                    and same(old[index], value)
                    and self._line_prefix(part.start) == f"{' ' * column}- "
                ):
                    first, *others = re.split(r"\r\n|\n|\r", self.text[part.start : part.end])
                    written = [f"- {first}", *(line.removeprefix(" " * column) for line in others)]
                    written[-1] += beside[index + 1]
                    lines += above[index]
                else:
                    inner = self._comments_in(part)
                    is_one_line = len(written) == 1
                    lines += [*above[index], *inner, *BARE_COMMENT.findall("" if is_one_line else beside[index + 1])]
                    written[0] += beside[index + 1] if is_one_line else ""
            lines += written
        self._splice(start, end, self._newline.join([beside[0], *indented(lines + above[-1], column)]))

    def _append(self, parent: Element, key: str, value: Any) -> None:
        *others, last = _entries(parent).values()
        column = self._column(last.key)
        if parent.is_block:
            is_spaced = bool(others) and self._follows_blank_line(last.key.start)
            lines = [""] * is_spaced + indented(list(block_lines({key: value}, self._step)), column)
            end = self._end_of_lines(last)
            self._splice(end, end, "".join(line + self._newline for line in lines))
        else:
            gap = self._newline + self._line_prefix(last.key.start) if self._starts_line(last.key) else " "
            entry = f"{self._flow_text(key, last)}: {self._flow_text(value, last)}"
            comment = COMMENT.match(self.text, last.value.end) if gap != " " else None
            end, kept = (comment.end(), comment[0]) if comment else (last.value.end, "")
            self._splice(last.value.end, end, f",{kept}{gap}{entry}")

    def _delete(self, parent: Element, key: str) -> None:
        pairs, pair = list(_entries(parent).values()), _entries(parent).get(key)
        if pair is None:
            raise CannotEdit(f"{key} comes from a merge (<<), so it can't be removed in place; remove it by hand")
        if parent.is_block:
            start, end = pair.key.start - self._column(pair.key), self._end_of_lines(pair)
            if self._follows_blank_line(start) and (blank := LINE_END.match(self.text, end)):
                end = blank.end()
            self._splice(start, end, "")
        elif pair is not pairs[-1]:
            separator = re.compile(r"\s*,?\s*").match(self.text, pair.value.end)
            self._splice(pair.key.start, separator.end() if separator else pair.value.end, "")
        elif "#" in self.text[pairs[-2].value.end : pair.key.start]:
            self._splice(pair.key.start, pair.value.end + self.text.startswith(",", pair.value.end), "")
        else:
            self._splice(pairs[-2].value.end, pair.value.end, "")

    def _flow_text(self, value: Any, beside: Pair) -> str:
        if not self._is_json:
            return inline(value)
        written = write_json(value, indent=self._json_indent() if self._starts_line(beside.key) else None)
        return written.replace("\n", self._newline + self._line_prefix(beside.key.start))

    def _end_last_line(self) -> None:
        """Adds a final newline, without letting it become part of a block scalar at the end of the file."""
        last = self._at(())
        while last.is_block and last.parts:
            last = last.parts[-1]
        header = re.compile(r"(?:&\S+\s+)?[|>](?!\d?[-+])").match(self.text, last.start)
        if last.is_block and header and not last.text.endswith("\n"):
            self._splice(header.end(), header.end(), "-")
        self._splice(len(self.text), len(self.text), self._newline)

    def _at(self, keys: Keys) -> Element:
        element = self._layout = self._layout or _parse_layout(self.text, self._is_json)
        for key in keys:
            element = _entries(element)[key].value
        return element

    def _indentation(self) -> int:
        nested = (pair for pair in _entries(self._at(())).values() if pair.value.is_block and pair.value.entries)
        return next((self._column(pair.value.parts[0]) - self._column(pair.key) for pair in nested), INDENT)

    def _json_indent(self) -> str | int:
        first = self._at(()).parts[0]
        return self._line_prefix(first.start) if self._starts_line(first) else INDENT

    def _end_of_lines(self, pair: Pair) -> int:
        """Returns the index after an entry's last line and the comments that are indented under it."""
        deeper = re.compile(rf"(?: {{{self._column(pair.key) + 1},}}#[^\r\n]*(?:\r\n|\n|\r))*")
        comments = deeper.match(self.text, self._line_end(pair.value.end).end())
        assert comments
        return comments.end()

    def _follows_blank_line(self, index: int) -> bool:
        return self.text.endswith(self._newline * 2, 0, index - len(self._line_prefix(index)))

    def _line_end(self, index: int) -> re.Match[str]:
        end = LINE_END.search(self.text, index)
        assert end
        return end

    def _line_prefix(self, index: int) -> str:
        """Returns the text before an index on its line."""
        return self.text[max(self.text.rfind(each, 0, index) for each in "\r\n") + 1 : index]

    def _column(self, element: Element) -> int:
        return len(self._line_prefix(element.start))

    def _starts_line(self, element: Element) -> bool:
        return not self._line_prefix(element.start).strip()

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text, self._layout = self.text[:start] + text + self.text[end:], None


def _parse_layout(text: str, is_json: bool) -> Element:
    """Returns the root element of a text, which must be one valid document."""
    events = json_events(text) if is_json else yaml.parse(text, yaml.CBaseLoader)
    return _element(next(event for event in events if isinstance(event, yaml.NodeEvent)), events, text)


def _element(event: Any, events: Iterator[Any], text: str) -> Element:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, yaml.AliasEvent):
        return Element(start, end)
    if isinstance(event, yaml.ScalarEvent):
        is_block = event.style in ("|", ">")
        return Element(
            start, _end_of_block_text(text, start, end) if is_block else end, is_block, text=event.value or ""
        )
    parts = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        parts.append(_element(inner, events, text))
    closing: Any = inner
    # The parser ends a block collection after any comments that follow it, so use its last part's end.
    end = closing.end_mark.index if event.flow_style else parts[-1].end
    element = Element(start, end, not event.flow_style, parts=parts)
    if isinstance(event, yaml.MappingStartEvent):
        element.entries = {key.text: Pair(key, value) for key, value in zip(parts[::2], parts[1::2], strict=True)}
    return element


def _end_of_block_text(text: str, start: int, end: int) -> int:
    written = text[start:end]
    kept = written.removesuffix("\n").removesuffix("\r") if KEEPS_BLANK_LINES.match(written) else written.rstrip()
    return start + len(kept)


def _origins(old: list[Any], new: list[Any]) -> list[int | None]:
    """Returns, for each new item, the index of the old item that it equals or was changed from."""
    before, after = [*map(inline, old)], [*map(inline, new)]
    free = dict(enumerate(before))
    origins: list[int | None] = []
    for item in after:
        origins.append(index := next((index for index, each in free.items() if each == item), None))
        if index is not None:
            del free[index]
    for position, origin in enumerate(origins):
        previous = origins[position - 1] if position else -1
        if origin is None and previous is not None and free.pop(previous + 1, None) is not None:
            origins[position] = previous + 1
    return origins


def _entries(element: Element) -> dict[str, Pair]:
    return element.entries or {}


def _is_json(text: str) -> bool:
    try:
        read_json(text, check=False)
    except ValueError:
        return False
    return True
