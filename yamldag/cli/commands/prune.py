import sys
from pathlib import Path

import click

from yamldag.core.diagnostics import counted, listing
from yamldag.core.errors import Refused
from yamldag.core.time import DURATION_HINT, parse_duration
from yamldag.record.pruning import prune
from yamldag.record.reader import Reader
from yamldag.runtime.replay.resumption import read_record
from yamldag.service.history import state_at


@click.command("prune")
@click.option("--older-than", "age", required=True, metavar="DURATION", help="Time since the run ended, such as 30d.")
def command(age: str) -> int:
    """Delete ended runs, with their logs and files. Runs in doubt and `once` keys stay."""
    try:
        seconds = parse_duration(age)
    except ValueError as problem:
        raise Refused(f"--older-than: {problem}; {DURATION_HINT}") from None
    with Reader(state_at(Path.cwd())) as reader:
        pruned = prune(reader, seconds, lambda run: read_record(reader, run).has_doubt)
    kept = f"; kept in doubt: {listing(pruned.in_doubt)}" if pruned.in_doubt else ""
    sys.stdout.write(f"deleted {counted(pruned.deleted, 'run')}{kept}\n")
    return 0
