"""A status compared with a word that no status has, such as another runner's, never matches."""

import re

from yamldag.core.diagnostics import suggest
from yamldag.language.expressions.paths import spell
from yamldag.workflow.checks.outlines import Knowledge
from yamldag.workflow.model import Reference

OF_A_NODE = ("success", "degraded", "failed", "skipped", "canceled")
OF_A_RUN = ("succeeded", "partial_success", "failed", "canceled")
COMPARED = r"""(?<![\w.-]){}\.status>?\s*[=!]=\s*['"](\w+)['"]"""


def check_status_words(known: Knowledge) -> None:
    for node in known.nodes.values():
        if node.when:
            for reference in node.references:
                root = reference.read.path[0]
                if reference.read.path[1:] == ("status",) and (root == "run" or root in known.nodes):
                    _check_comparisons(reference, str(root))


def _check_comparisons(reference: Reference, root: str) -> None:
    expression, statuses = reference.expression, OF_A_RUN if root == "run" else OF_A_NODE
    if expression is None:
        return
    matches = list(re.finditer(COMPARED.format(re.escape(root)), expression.source))
    # Beside a real status, as in `== 'failed' or ... == 'timeout'`, the condition may well be right.
    report = reference.place.warn if any(match[1] in statuses for match in matches) else reference.place.error
    for match in matches:
        if (word := match[1]) not in statuses:
            meant = statuses[0] if word.lower().startswith("succe") else word
            hint, offset = suggest(meant, statuses, "statuses"), expression.offset + match.start(1)
            report("unknown-status", f"{root}.status is never '{word}'", hint, highlight=word, offset=offset)


# A command that prints a number gives text, which a condition can't rank against a number.


RANKED = r"(?:^|\b(?:and|or|not) )\(?{}\s*[<>]=?\s*-?[0-9]"


def check_text_order(known: Knowledge) -> None:
    for node in known.nodes.values():
        for read, place, expression in node.references if node.when or node.poll else ():
            if expression and not expression.is_path and (source := known.at(read.path, node).unparsed):
                path = spell(read.path)
                if re.search(RANKED.format(re.escape(path)), expression.source):
                    message = f"{path} is text, which can't be compared with a number"
                    hint = f"set `parse: json` on {source}, or write {path} | int"
                    place.warn("reference-type", message, hint, highlight=path, offset=read.offset)
