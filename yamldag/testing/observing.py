"""An ended run as a case's expectations see it: with live values, where its report has masks."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from yamldag.core.states import ENDED
from yamldag.core.values import Absent, Scope
from yamldag.report.report import Report
from yamldag.runtime.node_run import NodeRun
from yamldag.runtime.outcome import Outcome, loaded
from yamldag.runtime.setup import Setup
from yamldag.runtime.tasks import Strand
from yamldag.runtime.views import view_of
from yamldag.runtime.workflow import Ending
from yamldag.secrets import Vault
from yamldag.testing.mocks import Mocks


class Observed(NamedTuple):
    report: Report
    outputs: dict[str, Any]
    # What `expect.that` reads.
    scope: Scope
    mocks: Mocks
    vault: Vault


def observe(report: Report, setup: Setup, mocks: Mocks) -> Observed:
    outputs, live = report.outputs, {}
    for strand in _with_ancestors(call.me for call in mocks.prepared.values()):
        if not hasattr(strand, "result"):  # It waits for an approval.
            continue
        if isinstance(strand, NodeRun):
            live[strand.id] = strand.result
        elif isinstance(strand.result, Ending):
            outputs = {name: loaded(value) for name, value in strand.result.outputs.items()}
            live |= strand.result.outcomes
    nodes = {node_id: _view(report, node_id, live.get(node_id)) for node_id in report.nodes}
    run = {**setup.names["run"], "status": report.status, "error": report.error}
    scope = {**setup.scope, "nodes": nodes, "outputs": outputs, **nodes, "run": run}
    return Observed(report, outputs, scope, mocks, setup.vault)


def _with_ancestors(strands: Iterable[Strand]) -> Iterator[Strand]:
    found = list(strands)
    seen = set(found)
    for strand in found:
        yield strand
        if strand.parent and strand.parent not in seen:
            seen.add(strand.parent)
            found.append(strand.parent)


def _view(report: Report, node_id: str, outcome: Outcome | None) -> dict[str, Any]:
    if outcome is None:  # It never came to a call, so the report has all there is to know.
        node: Any = report.nodes[node_id]
        if node.status not in ENDED:
            return {"status": node.status, "error": None, "output": Absent("the node has not ended", False)}
        outcome = Outcome(node.status, node.output, error=node.error)
    return view_of(outcome, is_loop=True)
