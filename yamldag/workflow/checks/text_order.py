"""A command that prints a number gives text, which a condition can't rank against a number."""

import re

from yamldag.language.expressions.paths import spell
from yamldag.workflow.checks.knowledge import Knowledge

RANKED = r"(?:^|\b(?:and|or|not) )\(?{}\s*[<>]=?\s*-?[0-9]"


def check(known: Knowledge) -> None:
    for node in known.nodes.values():
        for read, place, expression in node.mentions if node.when or node.poll else ():
            if expression and not expression.is_path and (source := known.at(read.path, node).unparsed):
                path = spell(read.path)
                if re.search(RANKED.format(re.escape(path)), expression.source):
                    message = f"{path} is text, which can't be compared with a number"
                    hint = f"set `parse: json` on {source}, or write {path} | int"
                    place.warn("reference-type", message, hint, word=path, offset=read.offset)
