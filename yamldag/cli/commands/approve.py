import sys

import click

from yamldag.cli.options import run_argument
from yamldag.service.history import decide, stored_run


def answering(name: str, approved: bool) -> click.Command:
    done = "approved" if approved else "rejected"

    @click.command(name, help=f"{name.capitalize()} what waits in a run. ID may be a glob, with * and ?.")
    @run_argument
    @click.argument("pattern", metavar="ID")
    @click.option("--comment", metavar="TEXT", help="Kept with the answer.")
    def answer(run: str, pattern: str, comment: str | None) -> int:
        with stored_run(run) as (reader, row):
            sys.stdout.writelines(f"{done} {node.id}\n" for node in decide(reader, row, pattern, approved, comment))
            sys.stdout.flush()
            sys.stderr.write(
                "the run is live, and acts on it\n"
                if reader.is_live(row)
                else f"To go on:\n  yamldag resume {row.id}\n"
            )
        return 0

    return answer


command = answering("approve", approved=True)
