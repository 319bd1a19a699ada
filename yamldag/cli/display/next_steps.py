"""The exact commands that go on with a run that did not succeed."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from yamldag.cli.display.approvals import question_lines
from yamldag.cli.display.terminal import Paint
from yamldag.journal.folder import StateFolder
from yamldag.report.report import Report

LISTED = 20


def next_steps(
    report: Report, state: StateFolder, answers: Mapping[str, object], paint: Paint, listed: int | None = LISTED
) -> Iterator[str]:
    record = report.record
    if record.status in ("succeeded", "skipped") or report.only_degraded:
        return
    doubts = [node for node in record.nodes.values() if node.in_doubt and (node.effect or node.once)]
    from yamldag.api.history import state_at, unanswered

    here = state_at(Path.cwd()).path == state.path
    run_id = record.head["run_id"]

    def command(verb: str, *words: str) -> str:
        enter = "" if here else f"cd {shlex.quote(str(state.path.parent))} && "
        return "  " + paint(enter + shlex.join(["yamldag", verb, run_id, *words]), bold=True)

    waiting = unanswered(record, answers)
    for node in waiting[:listed]:
        assert node.question
        yield from question_lines(node.id, node.question["message"], node.question["about"], paint)
        yield f"  {command('approve', node.id)}   # or reject"
    if listed and len(waiting) > listed:
        yield f"{len(waiting) - listed:,} more wait; see them all with\n{command('show')}"
    if record.status == "running":
        return
    if doubts:
        yield "A call in doubt may have taken effect, so nothing repeats it (`idempotent: true` lifts this)."
        for option, lead in (("--done", "Find out whether it did. If it did:"), ("--rerun", "If it did not:")):
            yield lead
            yield command("resume", *(word for node in doubts[:LISTED] for word in (option, node.id)))
    yield f"{'Then' if waiting else 'To leave that open and' if doubts else 'To'} go on:\n{command('resume')}"
