"""Finding the JSON in what a model wrote."""

import re
from typing import Any

from yamldag.document import parse_json

# Servers that do not split off a model's reasoning put it first.
THOUGHTS = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def json_in(answer: str) -> Any:
    """The whole answer, else what it has in a code fence. Raises ValueError."""
    text = THOUGHTS.sub("", answer)
    try:
        return parse_json(text)
    except ValueError:
        if fenced := FENCED.search(text):
            return parse_json(fenced[1])
        raise


def json_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text
