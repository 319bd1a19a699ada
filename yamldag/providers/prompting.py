"""Builds the text of prompts from the files in `prompts/` and a run's data, and parses the text of answers."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from yamldag.core.json_text import read_json, write_json
from yamldag.core.tool import Turn

DATA_TAG = re.compile(r"<(?=\s*/?\s*data\b)", re.IGNORECASE)
# Servers that do not split off a model's reasoning put it first. Some chat templates write the opening tag themselves.
REASONING = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)
END_OF_REASONING = re.compile(r"^</think>$\s*", re.MULTILINE)
FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


@cache
def instructions(name: str) -> str:
    return (Path(__file__).with_name("prompts") / f"{name}.md").read_text(encoding="utf-8").strip()


def examples(name: str) -> list[Turn]:
    """Reads example questions and answers, separated by `---`, as turns, which small models imitate best."""
    texts = instructions(name).split("\n---\n")
    return [("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)]


def as_json(value: Any) -> str:
    return write_json(value)


def as_data(name: str, value: Any) -> str:
    """Wraps a value in a <data> tag, escaped so that it can't close the tag."""
    text = value if isinstance(value, str) else as_json(value)
    return f'<data name="{name}">\n{DATA_TAG.sub("&lt;", text)}\n</data>'


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def strip_reasoning(answer: str, question: str) -> str:
    """Removes leading reasoning. A lone closing tag is kept if the question has one, since it may be a quote."""
    if reasoning := REASONING.match(answer):
        return answer[reasoning.end() :]
    end = END_OF_REASONING.search(answer)
    return answer[end.end() :] if end and "<think>" not in answer and "</think>" not in question else answer


def json_in(text: str) -> Any:
    """Parses the whole answer as JSON, or else its code fence. Raises ValueError."""
    try:
        return read_json(text)
    except ValueError:
        if fenced := FENCED.search(text):
            return read_json(fenced[1])
        raise


def json_or_text(text: str) -> Any:
    try:
        return read_json(text)
    except ValueError:
        return text
