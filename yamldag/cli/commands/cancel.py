import sys

import click

from yamldag.cli.foreground import watch
from yamldag.cli.options import run_argument
from yamldag.core.errors import Refused
from yamldag.core.states import UNENDED_RUN
from yamldag.record.reader import Reader, RunRow
from yamldag.runtime.replay.options import ResumeOptions
from yamldag.runtime.replay.resumption import abandon, resume_session
from yamldag.runtime.setup import Options
from yamldag.service.history import cancel_live, stored_run
from yamldag.service.loading import toolbox


@click.command("cancel")
@run_argument
def command(run: str) -> int:
    """Cancel a live or waiting run. Its `finally` nodes still run."""
    with stored_run(run) as (reader, row):
        if row.status not in UNENDED_RUN:
            raise Refused(f"run {row.id} has already ended as {row.status}")
        if row.status == "running" and not cancel_live(reader, row):
            sys.stderr.write(f"run {row.id} was told to end, and has not yet\n")
            return 0
        # It may have come to wait just before it was told.
        if reader.find(row.id).status == "waiting":
            _cancel_waiting(reader, row)
        sys.stdout.write(f"run {row.id}: {reader.find(row.id).status}\n")
    return 0


def _cancel_waiting(reader: Reader, row: RunRow) -> None:
    try:
        session = resume_session(reader, row, toolbox(), Options(), ResumeOptions(cancel=True), reload=None)
    except Refused as refusal:
        abandon(reader, row)
        sys.stderr.write(f"its finally nodes did not run, since the workflow can't be run from here: {refusal}\n")
    else:
        watch(session)
