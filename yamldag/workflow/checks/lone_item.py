"""Lone text under `foreach` or `matrix` is a list of one, which is wrong for text that stands for several items."""

import re

from yamldag.language.document.document import Place
from yamldag.language.schemas.schema import LIST_HINT, may_be_several_items
from yamldag.workflow.model import Workflow

EXPANSION = re.compile(r"\$\(.*\)|\$\w+|\$\{\w+(?:\[@\])?\}")


def check(workflow: Workflow) -> None:
    for section in (workflow.main, workflow.final):
        for node in section.nodes.values():
            if node.loop:
                source, place = node.entry.source, node.entry.place
                _check_text(source.get("foreach"), place / "foreach")
                for name, axis in source["matrix"].items() if isinstance(source.get("matrix"), dict) else ():
                    _check_text(axis, place / "matrix" / name)


def _check_text(text: object, place: Place) -> None:
    if not isinstance(text, str) or "$<" in text:
        return
    if EXPANSION.fullmatch(text):
        hint = "print the items in a node with `parse: lines`, and write foreach: $<THAT_NODE.output>"
        place.error("bad-loop", f"no shell reads {text} here, so it would be one item", hint)
    elif may_be_several_items(text):
        report = place.warn if place.document.is_quoted(place.at) else place.error
        report("bad-loop", "this text could be one item or several", LIST_HINT)
