"""Lone text under `foreach` is a list of one, also where bash would have expanded it."""

import re

from yamldag.compiler.model import Workflow

EXPANSION = re.compile(r"\$\(.*\)|\$\w+|\$\{\w+(?:\[@\])?\}")


def check(workflow: Workflow) -> None:
    for section in (workflow.main, workflow.final):
        for node in section.nodes.values():
            if node.loop and isinstance(text := node.entry.source.get("foreach"), str) and EXPANSION.fullmatch(text):
                hint = "print the items in a node with `parse: lines`, and write foreach: $<THAT_NODE.output>"
                (node.entry.place / "foreach").warn("bad-loop", f"no shell reads {text} here, so it is one item", hint)
