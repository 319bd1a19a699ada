"""Reads what a model wrote: drops its reasoning, and finds its JSON."""

import re
from typing import Any

from yamldag.core.json_text import read_json

# Servers that do not split off a model's reasoning put it first. Some chat templates write the opening tag themselves.
THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)
END_OF_THOUGHTS = re.compile(r"^</think>$\s*", re.MULTILINE)
FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def without_thoughts(answer: str, question: str) -> str:
    """A lone closing tag is kept if the question has one, since the answer may then be quoting it."""
    if thoughts := THOUGHTS.match(answer):
        return answer[thoughts.end() :]
    end = END_OF_THOUGHTS.search(answer)
    return answer[end.end() :] if end and "<think>" not in answer and "</think>" not in question else answer


def json_in(text: str) -> Any:
    """The whole answer, else what it has in a code fence. Raises ValueError."""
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
