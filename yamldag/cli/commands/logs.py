import sys
import time

import click

from yamldag.api.history import stored_run
from yamldag.cli.display.terminal import printable
from yamldag.cli.options import run_argument
from yamldag.core.diagnostics import suggest
from yamldag.core.errors import Refused
from yamldag.core.events import Event
from yamldag.core.ids import is_within
from yamldag.runner.resumption import read_record

FOLLOW_EVERY = 0.1


@click.command("logs")
@run_argument
@click.argument("node", metavar="[ID]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
def command(run: str, node: str | None, follow: bool) -> int:
    """Print what a run's nodes wrote, or one node with its items and children."""
    with stored_run(run) as (reader, row):
        if node and not reader.is_live(row) and node not in (known := read_record(reader, row).nodes):
            raise Refused(f"run {row.id} has no node '{node}'; {suggest(node, known, 'nodes')}")
        read_up_to = 0
        while True:
            # Asked before reading, so that the last lines of a run that ends meanwhile are not missed.
            goes_on = follow and reader.is_live(row)
            for read_up_to, batch in reader.batches("logs", row, read_up_to):  # noqa: B007, B020
                sys.stdout.writelines(
                    _lines(row.id, each) for each in batch if not node or is_within(each.node or "", node)
                )
            if not goes_on:
                return 0
            sys.stdout.flush()
            time.sleep(FOLLOW_EVERY)


def _lines(run_id: str, event: Event) -> str:
    label = f"{event.time:8.3f} {run_id} {event.node} #{event.data['attempt']} {event.data['stream']} | "
    return "".join(f"{label}{printable(line)}\n" for line in event.data["lines"])
