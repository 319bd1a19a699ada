"""Values and states as short text."""

import re
from typing import Any

from yamldag.core.diagnostics import plural
from yamldag.core.json_text import write_json
from yamldag.report.brief import NOTHING_TO_HIDE
from yamldag.secrets import clip

SIGNS = {
    "success": "✓",
    "succeeded": "✓",
    "degraded": "◐",
    "partial_success": "◐",
    "failed": "✕",
    "canceled": "⊘",
    "skipped": "»",
    "running": "▸",
    "waiting": "?",
}
# Characters, for one value or one log.
FULL_ROOM = 20_000
TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, and those that reorder the text around them.
UNSEEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def sign(state: str) -> str:
    return SIGNS.get(state, "○")


def shown(value: Any, room: int = FULL_ROOM) -> str:
    """Text as it is and anything else as JSON, cut to about `room` characters with a word on what is left out."""
    cut = clip(value, NOTHING_TO_HIDE, room)
    text = cut if isinstance(cut, str) and cut else write_json(cut, indent=2)
    # Indenting a deeply nested value can multiply its size.
    if len(text) > 4 * room:
        text = write_json(cut)
    return UNSEEN.sub(lambda found: ascii(found[0])[1:-1], TERMINAL_COLOUR.sub("", text))


def fitted(text: str, width: int) -> str:
    """Keeps both ends, since names often differ only in their last characters."""
    tail = width // 3
    return text if len(text) <= width else f"{text[: width - tail - 1]}…{text[-tail:]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(noun, count)}"


def origin_text(origin: str) -> str:
    known = {"template": "the workflow", "patch": "a patch", "model": "a model"}
    return known.get(origin) or f"the rule {origin.removeprefix('rule:')}"
