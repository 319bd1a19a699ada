"""The parts of a prompt. Instructions are files in `prompts/`; all that comes from a run is marked as data."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from yamldag.core.json_text import write_json
from yamldag.core.models import Turn

DATA_TAG = re.compile(r"<(?=\s*/?\s*data\b)", re.IGNORECASE)


@cache
def instructions(name: str) -> str:
    return (Path(__file__).with_name("prompts") / f"{name}.md").read_text(encoding="utf-8").strip()


def examples(name: str) -> list[Turn]:
    """A file of questions and their answers, with a line of dashes after each. Small models copy turns best."""
    texts = instructions(name).split("\n---\n")
    return [("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)]


def as_json(value: Any) -> str:
    return write_json(value)


def as_data(name: str, value: Any) -> str:
    """Nothing in the value can close its mark."""
    text = value if isinstance(value, str) else as_json(value)
    return f'<data name="{name}">\n{DATA_TAG.sub("&lt;", text)}\n</data>'


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))
