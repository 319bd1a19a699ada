"""The closing lines of a run: what went wrong, and where the time went."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from textwrap import indent

from yamldag.cli.terminal import LOOKS, Paint, printable
from yamldag.core.diagnostics import listing
from yamldag.core.errors import plain_cause
from yamldag.core.time import format_duration
from yamldag.record.fold import NodeRecord, RunRecord
from yamldag.report.drawing import path_text
from yamldag.report.report import Report

LISTED_FAILURES = 20


def summary_lines(report: Report, paint: Paint) -> Iterator[str]:
    record = report.record
    causes = _causes(record)
    groups: dict[tuple[str, ...], list[str]] = {}
    for node in causes:
        assert node.error
        kind = f"{node.error['kind']}{', in doubt' * node.in_doubt}"
        cause = plain_cause(node.error["message"]) + (
            f"\n{node.reason}" if node.reason and node.status == "failed" else ""
        )
        groups.setdefault((node.status, kind, cause), []).append(node.id)
    for (status, kind, cause), ids in islice(groups.items(), LISTED_FAILURES):
        yield paint.state(status, f"{listing(ids)} {status} ({kind})")
        yield indent(printable(cause), "    ")
    if len(groups) > LISTED_FAILURES:
        yield f"and {len(groups) - LISTED_FAILURES:,} more causes"
    if record.error and not any(node.error and node.error["message"] in record.error for node in causes):
        yield paint.state("failed" if record.status == "failed" else "canceled", printable(record.error))
    for cause, ids in islice(_skipped_with_predecessor(record).items(), LISTED_FAILURES):
        yield paint.state("skipped", f"{listing(ids)} skipped only because {cause} was skipped")
    counts: Counter[str] = Counter(node.status for node in record.nodes.values())
    tally = ", ".join(f"{counts[state]:,} {state}" for state in LOOKS if state in counts)
    yield paint.state(report.status, f"{report.workflow}: {report.status}") + (f" ({tally})" if tally else "")
    for source in dict.fromkeys(filter(None, (node.reused for node in record.nodes.values()))):
        ids = [node.id for node in record.nodes.values() if node.reused == source]
        yield f"  reused from {source}, with no call: {listing(ids)}"
    if record.model_calls:
        models = listing(dict.fromkeys(call["model"] for call in record.model_calls))
        yield paint(f"  {record.tokens:,} tokens with {printable(models)}", dim=True)
    wall, work, span, path = report.timing
    if path:
        gain = f", {work / wall:.1f}x" if work > wall > 0 else ""
        yield paint(f"  {format_duration(wall)} wall for {format_duration(work)} of serial work{gain}", dim=True)
        yield paint(f"  critical path, {format_duration(span)}: {path_text(path)}", dim=True)


def _causes(record: RunRecord) -> list[NodeRecord]:
    """Nodes with an error of their own. A loop or a workflow only repeats that of a node inside it, and a refused
    node holds that of its check.
    """
    troubled = [
        node
        for node in record.nodes.values()
        if node.error and (node.status != "canceled" or node.in_doubt or node.error["kind"] == "policy")
    ]
    repeating = {node.id if node.part == "checks" else node.parent for node in troubled}
    return sorted((node for node in troubled if node.id not in repeating), key=lambda node: not node.in_doubt)


def _skipped_with_predecessor(record: RunRecord) -> dict[str, list[str]]:
    """The nodes that no condition of their own skipped, grouped by the skipped node that caused it."""
    skipped = {node.id: node for node in record.nodes.values() if node.status == "skipped"}
    groups: dict[str, list[str]] = {}
    for node in skipped.values():
        reason = node.reason or ""
        if (cause := reason.removesuffix(" was skipped")) in skipped:
            groups.setdefault(cause, []).append(node.id)
        elif not reason.startswith(("its when", "--only")):
            # A join's reason for skipping is passed on to the nodes that follow.
            sources = [name for name in node.needs if name in skipped and skipped[name].reason == reason]
            for name in sources[:1]:
                groups.setdefault(name, []).append(node.id)
    return groups
