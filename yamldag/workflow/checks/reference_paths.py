"""A reference's keys exist in what it reads, as far as schemas, tools, literals and a child's outputs tell."""

from collections.abc import Sequence
from functools import cached_property

from yamldag.core.diagnostics import closest
from yamldag.language.expressions.paths import spell
from yamldag.language.schemas.wording import wanted_kinds
from yamldag.workflow.checks.knowledge import Knowledge, Path
from yamldag.workflow.checks.outlines import ANYTHING, Outline
from yamldag.workflow.model import Mention, Node, Workflow

SIZE_WORDS = ("length", "size", "count")
# What other runners call the parts of a result.
ENVELOPE_WORDS = {"json": "body", "data": "body", "text": "body", "content": "body", "status_code": "status"}
# An open schema allows any key, so only a very near miss is likelier a slip than another key.
NEAR_MISS = 0.8
NO_KEYS = "it has no keys; a child workflow gives only what is under its outputs"


def check(workflow: Workflow) -> None:
    known = Knowledge(workflow, reads_literals=True)
    for node in known.nodes.values():
        for mention in node.mentions:
            path = mention.read.path
            if (len(path) > 2 or path[0] == "item") and _first_doubt(path, node, known):
                _Reader(node.mentions, node, known).check()
                break
    for mentions in (workflow.mentions, *(output.mentions for output in workflow.outputs.values())):
        _Reader(mentions, None, known).check()
    uses = {node.use.callee: node.use for node in known.nodes.values()}.values()
    for callee in dict.fromkeys(inner.callee for use in uses for inner in use.chain()):
        if callee.body and any(len(each.read.path) > 2 for each in callee.body.mentions):
            found = workflow.place.found
            mentions = [each._replace(place=each.place.reporting_to(found)) for each in callee.body.mentions]
            _Reader(mentions, None, Knowledge(workflow, tool=callee.tool)).check()


def _first_doubt(path: Path, node: Node | None, known: Knowledge) -> tuple[int, Outline] | None:
    """The first key that can't be there, or that its schema does not list: its index, and what it is looked for in."""
    outline, start = known.start(path, node)
    for index in range(start, len(path)):
        if outline is ANYTHING:
            return None
        key = path[index]
        inner = outline.keys.get(key) if isinstance(key, str) and outline.keys else outline.step(key)
        if inner is None:
            return index, outline
        outline = inner
    return None


class _Reader:
    """A node, or another part of the file, with all that it reads."""

    def __init__(self, mentions: Sequence[Mention], node: Node | None, known: Knowledge) -> None:
        self._mentions = mentions
        self._node = node
        self._known = known

    def check(self) -> None:
        for mention in self._mentions:
            path = mention.read.path
            if doubt := _first_doubt(path, self._node, self._known):
                index, outline = doubt
                if not self._asks_first(mention, path[: index + 1]):
                    _report(mention, index, outline)

    def _asks_first(self, mention: Mention, path: Path) -> bool:
        """As in `a.x is defined and a.x > 1`, or `'x' in a and a.x > 1`."""
        return path in self._guarded or (mention.expression, path[:-1]) in self._computed_with

    @cached_property
    def _guarded(self) -> set[Path]:
        paths = (mention.read.path for mention in self._mentions if mention.read.guarded)
        return {path[:length] for path in paths for length in range(1, len(path) + 1)}

    @cached_property
    def _computed_with(self) -> set[tuple[object, Path]]:
        return {(each.expression, each.read.path) for each in self._mentions}


def _report(mention: Mention, length: int, outline: Outline) -> None:
    read, place, _ = mention
    holder, key = spell(read.path[:length]), str(read.path[length])
    offset = read.offset + len(holder) + 1
    if outline.step(read.path[length]) is None:
        is_mapping = "object" in outline.kinds
        what = "" if is_mapping else f" is {wanted_kinds(outline.kinds - {'null'} or outline.kinds)}, which"
        hint = _other_key(holder, key, outline) if is_mapping else _other_way(holder, key, outline)
        place.error("unknown-path", f"{holder}{what} has no key '{key}'", hint, word=key, offset=offset)
    elif match := closest(key, outline.keys, NEAR_MISS):
        hint = f"did you mean '{match}'? If not, add {key} to the schema's properties"
        place.warn("unlisted-key", f"the schema of {holder} does not list '{key}'", hint, word=key, offset=offset)


def _other_key(holder: str, key: str, outline: Outline) -> str:
    match = ENVELOPE_WORDS.get(key) if outline.payload else None
    if match := match if match in outline.keys else closest(key, outline.keys):
        return f"did you mean '{match}'?"
    if outline.payload in outline.keys:
        return f"the data is under {holder}.{outline.payload}; the keys are: {', '.join(outline.keys)}"
    return f"the keys are: {', '.join(outline.keys)}" if outline.keys else NO_KEYS


def _other_way(holder: str, key: str, outline: Outline) -> str:
    if holder == "run.error":
        return "write run.error, which is the message; a node's error has kind, message, code and in_doubt"
    if key in SIZE_WORDS and not outline.kinds.isdisjoint(("array", "string")):
        return f"write {holder} | length"
    if "array" in outline.kinds:
        return f"pick one with {holder}[0].{key}, or all with {holder} | map(attribute='{key}')"
    if outline.unparsed and key == "stdout":
        return f"write {holder}, which is the standard output"
    if outline.unparsed:
        return f"set `parse: json` (or yaml, lines, csv) on {outline.unparsed} to read its text as a value"
    if holder.startswith(("run.", "this.")):
        return f"if .{key} is text, put it after the >; `strftime` gives a part of a date"
    if "string" in outline.kinds:
        return f"if it holds JSON, write ({holder} | from_json).{key}; if .{key} is text, put it after the >"
    return f"write {holder} alone"
