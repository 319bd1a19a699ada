"""The exact commands that go on with a run that did not succeed."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from yamldag.cli.display.approvals import question_lines
from yamldag.cli.terminal import Paint
from yamldag.record.events import subject_of
from yamldag.record.fold import RunRecord
from yamldag.record.folder import StateFolder
from yamldag.report.report import Report

LISTED = 20


def next_steps(
    report: Report, state: StateFolder, answers: Mapping[str, object], paint: Paint, listed: int | None = LISTED
) -> Iterator[str]:
    record = report.record
    if record.status in ("succeeded", "skipped") or report.only_degraded:
        return
    doubts = [node for node in record.nodes.values() if node.awaits_finding]
    from yamldag.service.history import unanswered

    here = _is_at_hand(state)
    run_id = record.head["run_id"]

    def command(verb: str, *words: str) -> str:
        enter = "" if here else f"cd {shlex.quote(str(state.path.parent))} && "
        return "  " + paint(enter + shlex.join(["yamldag", verb, run_id, *words]), bold=True)

    waiting = unanswered(record, answers)
    for node in waiting[:listed]:
        assert node.question
        yield from question_lines(node.id, node.question["message"], subject_of(node.question), paint)
        yield f"  {command('approve', node.id)}   # or reject"
    if listed and len(waiting) > listed:
        yield f"{len(waiting) - listed:,} more wait; see them all with\n{command('show')}"
    if record.status == "running":
        return
    if doubts:
        yield "A call in doubt may have taken effect, so nothing repeats it."
        yield "If repeating it is harmless, set `idempotent: true`."
        for option, lead in (("--done", "Find out whether it did. If it did:"), ("--rerun", "If it did not:")):
            yield lead
            yield command("resume", *(word for node in doubts[:LISTED] for word in (option, node.id)))
        yield "--done ID gives later nodes null as the call's output; --done 'ID=JSON' gives them the real one."
    elif record.status == "failed" and _only_outputs_failed(record):
        yield f"Every node is done, so fix `outputs` in the file, then:\n{command('resume', '--reload')}"
        return
    again = (word for name in _refusers(record) for word in ("--rerun", name))
    lead = "Then go on" if waiting else "To run the other nodes and decide later" if doubts else "To go on"
    yield f"{lead}:\n{command('resume', *again)}"
    refused = [node for node in record.nodes.values() if node.status == "failed" and node.site in record.refusals]
    if refused and not waiting:
        asked = (word for node in refused[:LISTED] for word in ("--rerun", node.id))
        yield f"An approval that was rejected or timed out is final. To ask again:\n{command('resume', *asked)}"


def _refusers(record: RunRecord) -> list[str]:
    """The nodes whose results made a rule's `after` say no. A plain resume would keep them, and be refused again."""
    refused = (node for node in record.nodes.values() if node.status == "canceled" and node.error and node.verdicts)
    return list(dict.fromkeys(name for node in refused for name in node.verdicts[-1].get("rests_on", ())))


def _only_outputs_failed(record: RunRecord) -> bool:
    are_done = all(node.status in ("success", "degraded", "skipped") for node in record.nodes.values())
    return are_done and (record.error or "").startswith("the output ")


def _is_at_hand(state: StateFolder) -> bool:
    from yamldag.service.history import state_at

    try:
        return state_at(Path.cwd()).path == state.path
    except FileNotFoundError:  # The current folder has been deleted.
        return False
