"""A status compared with a word that no status has, such as another runner's, never matches."""

import re

from yamldag.core.diagnostics import suggest
from yamldag.workflow.checks.knowledge import Knowledge
from yamldag.workflow.model import Mention

OF_A_NODE = ("success", "degraded", "failed", "skipped", "canceled")
OF_A_RUN = ("succeeded", "partial_success", "failed", "canceled")
COMPARED = r"""(?<![\w.-]){}\.status>?\s*[=!]=\s*['"](\w+)['"]"""


def check(known: Knowledge) -> None:
    for node in known.nodes.values():
        if node.when:
            for mention in node.mentions:
                root = mention.read.path[0]
                if mention.read.path[1:] == ("status",) and (root == "run" or root in known.nodes):
                    _check_comparisons(mention, str(root))


def _check_comparisons(mention: Mention, root: str) -> None:
    expression, statuses = mention.expression, OF_A_RUN if root == "run" else OF_A_NODE
    if expression is None:
        return
    matches = list(re.finditer(COMPARED.format(re.escape(root)), expression.source))
    # Beside a real status, as in `== 'failed' or ... == 'timeout'`, the condition may well be right.
    report = mention.place.warn if any(match[1] in statuses for match in matches) else mention.place.error
    for match in matches:
        if (word := match[1]) not in statuses:
            meant = statuses[0] if word.lower().startswith("succe") else word
            hint, offset = suggest(meant, statuses, "statuses"), expression.offset + match.start(1)
            report("unknown-status", f"{root}.status is never '{word}'", hint, word=word, offset=offset)
