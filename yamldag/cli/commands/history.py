import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from yamldag.cli.display.tables import table
from yamldag.cli.progress import one_line, shortened
from yamldag.cli.terminal import Paint, print_json
from yamldag.core.time import format_duration
from yamldag.record.reader import Reader
from yamldag.report.statistics import statistics_of
from yamldag.service.history import state_at

SHOWN_RUNS = 30


@click.command("runs")
@click.option("--json", "as_json", is_flag=True, help="Print a list with an entry a run, or with --stats a node.")
@click.option("--stats", is_flag=True, help="Each node's durations, retries and error kinds over past runs.")
@click.option("-n", "--limit", type=click.IntRange(min=1), help=f"How many; on a terminal {SHOWN_RUNS}, else all.")
def command(as_json: bool, stats: bool, limit: int | None) -> int:
    """List past runs, the newest first."""
    limit = limit or (SHOWN_RUNS if sys.stdout.isatty() and not as_json else None)
    state = state_at(Path.cwd())
    with Reader(state) as reader:
        entries = statistics_of(reader.summaries()) if stats else [run.to_dict() for run in reader.runs(limit)]
    if as_json:
        print_json(entries)
    elif not entries:
        sys.stderr.write(f"no runs yet in {state.path}\n")
    else:
        sys.stdout.write((_stats_table if stats else _runs_table)(entries))
        if not stats and len(entries) == limit:
            sys.stderr.write(f"the newest {limit}; -n shows more\n")
    return 0


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else format_duration(seconds)


def _runs_table(entries: list[dict[str, Any]]) -> str:
    paint = Paint(sys.stdout)
    rows = [
        [
            run["run_id"],
            one_line(run["workflow"]),
            paint.state(run["status"]),
            datetime.fromisoformat(run["started"]).astimezone().isoformat(" ", "seconds")[:19],
            _seconds(run["wall"]),
            shortened(one_line(run["error"] or ""), 60),
        ]
        for run in entries
    ]
    return table(["RUN", "WORKFLOW", "STATUS", "STARTED", "TOOK", "CAUSE"], rows)


def _stats_table(entries: list[dict[str, Any]]) -> str:
    rows = [
        [
            one_line(node["workflow"]),
            *(str(node[key]) for key in ("node", "runs", "successes")),
            _seconds(node["median_seconds"]),
            _seconds(node["max_seconds"]),
            str(node["retries"]),
            ", ".join(f"{kind} {count}" for kind, count in node["errors"].items()),
        ]
        for node in entries
    ]
    return table(["WORKFLOW", "NODE", "RUNS", "SUCCESSES", "MEDIAN", "MAX", "RETRIES", "ERRORS"], rows)
