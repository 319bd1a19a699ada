"""Changes, as a person reads them. No value is cut short, since someone may approve what is shown."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from yamldag.language.document.writing import inline
from yamldag.report.difference import Change

NO_CHANGE = "no changes"
SIGNS = {"added": "+", "removed": "-", "changed": "~"}
RULE_VERBS = {"added": "gained", "removed": "lost", "changed": "changed"}
# Marks text that comes from a workflow.
Quote = Callable[[str], str]


def as_text(changes: Sequence[Change]) -> str:
    lines = []
    for first, title, details in _groups(changes, _visible):
        lines.append(f"{SIGNS[first.how if first.kind == 'node' else 'changed']} {title}")
        lines += [f"    {'!' if each.kind == 'effect' else SIGNS[each.how]} {text}" for each, text in details]
    return "\n".join(lines) or NO_CHANGE


def as_markdown(changes: Sequence[Change]) -> str:
    lines = []
    for _, title, details in _groups(changes, _code):
        lines.append(f"- {title}")
        lines += [f"  - **{text}**" if _needs_care(each) else f"  - {text}" for each, text in details]
    return "\n".join(lines) or NO_CHANGE


def _needs_care(change: Change) -> bool:
    return change.kind == "effect" or (change.kind in ("check", "rule") and change.how != "added")


def _groups(changes: Sequence[Change], quote: Quote) -> Iterator[tuple[Change, str, list[tuple[Change, str]]]]:
    for _, members in groupby(changes, lambda each: (each.node, each.kind == "setting")):
        group = list(members)
        details = [(each, _detail(each, quote)) for each in group if each.kind not in ("node", "tool")]
        yield group[0], _title(group[0], quote), details


def _title(first: Change, quote: Quote) -> str:
    node = quote(first.node or "")
    match first.kind:
        case "setting":
            return f"settings of {node}" if first.node else "settings"
        case "node":
            return f"{node}: {first.how}, calls {quote(first.new or first.old)}"
        case "tool":
            return f"{node}: retooled from {quote(first.old)} to {quote(first.new)}"
    return f"{node}: changed"


def _detail(change: Change, quote: Quote) -> str:
    name = quote(change.name or "")
    match change.kind, change.how:
        case "effect", _:
            return f"new side effect: {quote(change.new)}"
        case "edge", how:
            return f"{'waits' if how == 'added' else 'no longer waits'} for {name}"
        case "check" | "rule", how:
            return f"{change.kind} {RULE_VERBS[how]}: {name}"
        case _, "added":
            return f"{name}: {quote(_shown(change.new))}"
        case _, "removed":
            return f"{name}: removed, was {quote(_shown(change.old))}"
    return f"{name}: {quote(_shown(change.old))} -> {quote(_shown(change.new))}"


def _shown(value: Any) -> str:
    """Text with spaces, a path or a reference is clear without quotes."""
    is_clear = isinstance(value, str) and value.isprintable() and re.fullmatch(r"[\w$/].*[ /<].*\S", value)
    return value if is_clear else inline(value)


def _visible(text: str) -> str:
    return text if text.isprintable() else inline(text)


def _code(text: str) -> str:
    text = _visible(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
