"""An approval as a person sees it before answering."""

from collections.abc import Iterator
from textwrap import indent
from typing import Any

from yamldag.cli.terminal import Paint, printable
from yamldag.core.json_text import write_json


def question_lines(node: str, message: str, about: dict[str, Any], paint: Paint) -> Iterator[str]:
    yield paint.state("waiting", f"{node} waits for approval")
    yield indent(printable(message), "    ")
    for name, value in about.items():
        yield printable(f"    {name}: {write_json(value)}")
