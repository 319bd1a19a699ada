import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from yamldag.cli.display.next_steps import next_steps
from yamldag.cli.display.tables import table
from yamldag.cli.options import run_argument
from yamldag.cli.progress import one_line, shortened
from yamldag.cli.summary import summary_lines
from yamldag.cli.terminal import Paint, print_json
from yamldag.core.json_text import write_json
from yamldag.core.time import format_duration
from yamldag.record.fold import NodeRecord, RunRecord
from yamldag.report.report import Report
from yamldag.runtime.replay.resumption import read_record
from yamldag.service.history import stored_run

LISTED_NODES = 500
DETAIL_CHARACTERS = 70


@click.command("show")
@run_argument
@click.option("--json", "as_json", is_flag=True, help="Print the report.")
@click.option("--brief", is_flag=True, help="Print the compact report that is made for a model.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Save the run as one web page.")
def command(run: str, as_json: bool, brief: bool, html: Path | None) -> int:
    """Show a run: its nodes, what went wrong, and what waits. RUN is an id, the start of one, or `last`."""
    if as_json + brief + bool(html) > 1:
        raise click.UsageError("give only one of --json, --brief and --html")
    if html:
        _save_page(run, html)
        return 0
    with stored_run(run) as (reader, row):
        report, answers = Report(read_record(reader, row)), reader.answers(row)
    if as_json:
        print_json(report.to_dict())
    elif brief:
        sys.stdout.write(f"{report.brief()}\n")
    else:
        paint = Paint(sys.stdout)
        lines = [*_node_lines(report.record, answers, paint), *summary_lines(report, paint)]
        sys.stdout.write("\n".join([*lines, *next_steps(report, reader.state, answers, paint, listed=None)]) + "\n")
    return 0


def _save_page(run: str, path: Path) -> None:
    from yamldag.report.html import run_page
    from yamldag.service.files import check_target, save

    check_target(path, may_exist=True)
    with stored_run(run) as (reader, row):
        logs = (event for _, batch in reader.batches("logs", row) for event in batch)
        save(path, run_page(read_record(reader, row), logs))
    sys.stderr.write(f"saved run {row.id} in {one_line(str(path))}\n")


def _node_lines(record: RunRecord, answers: Mapping[str, Any], paint: Paint) -> Iterator[str]:
    yield f"run {record.head['run_id']} of {one_line(record.head['workflow'])}, started {record.head['started'][:19]}"
    nodes = list(record.nodes.values())
    if len(nodes) > LISTED_NODES:
        nodes = [node for node in nodes if node.status not in ("success", "skipped", "pending")][:LISTED_NODES]
        yield f"{len(record.nodes) - len(nodes):,} nodes are not listed; --json has them all"
    rows = [
        [node.id, paint.state(node.status), _took(node), str(node.attempts or ""), _detail(node, answers)]
        for node in nodes
    ]
    yield table(["NODE", "STATUS", "TOOK", "ATTEMPTS", "OUTPUT OR CAUSE"], rows)
    yield from (f"note: {one_line(notice)}" for notice in record.notices)


def _took(node: NodeRecord) -> str:
    return "" if node.start is None or node.end is None else format_duration(node.end - node.start)


def _detail(node: NodeRecord, answers: Mapping[str, Any]) -> str:
    if node.status == "waiting" and node.question and (answer := answers.get(node.question["ticket"])):
        text = f"{'approved' if answer['approved'] else 'rejected'} by {answer['by']}"
    elif node.status == "success":
        text = write_json(node.output)
    else:
        text = node.error["message"] if node.error else node.reason or ""
    return shortened(one_line(shortened(text, 1000)), DETAIL_CHARACTERS)
