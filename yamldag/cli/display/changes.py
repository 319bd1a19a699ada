"""A model's patch, as it is shown before anyone acts on it."""

from yamldag.cli.terminal import printable
from yamldag.report.difference import compare
from yamldag.report.difference_text import as_text
from yamldag.workflow.loader import Admitted


def proposal_text(before: Admitted, after: Admitted) -> str:
    # On one line, a model's words can't pass for a part of the change.
    reason = printable(" ".join((after.patches[-1]["reason"] or "").split()))
    return f"reason: {reason}\n" * bool(reason) + f"{as_text(compare(before.workflow, after.workflow))}\n"
