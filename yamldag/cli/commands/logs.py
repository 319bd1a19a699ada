import os
import sys
import time
from typing import Any

import click

from yamldag.cli.options import run_argument
from yamldag.cli.terminal import printable
from yamldag.core.diagnostics import listing, suggest
from yamldag.core.errors import Refused
from yamldag.core.ids import is_within
from yamldag.core.json_text import write_json
from yamldag.record.events import LOG, Stored
from yamldag.record.fold import RunRecord
from yamldag.runtime.replay.resumption import read_record
from yamldag.secrets import Keyring, Lost, MissingKey, Packed, Store, Vault
from yamldag.service.history import stored_run

FOLLOW_EVERY = 0.1


@click.command("logs")
@run_argument
@click.argument("node", metavar="[ID]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
@click.option("--reveal", is_flag=True, help="Decrypt the logs, errors and outputs of sensitive nodes. Needs the key.")
def command(run: str, node: str | None, follow: bool, reveal: bool) -> int:
    """Print what a run's nodes wrote, or one node with its items and children."""
    with stored_run(run) as (reader, row):
        if node and not reader.is_live(row) and node not in (known := read_record(reader, row).nodes):
            raise Refused(f"run {row.id} has no node '{node}'; {suggest(node, known, 'nodes')}")
        store = Store(Vault({}), reader.state.make, Keyring(os.environ)) if reveal else None
        read_up_to, hidden = 0, dict[str | None, None]()
        while True:
            # Asked before reading, so that the last lines of a run that ends meanwhile are not missed.
            goes_on = follow and reader.is_live(row)
            for read_up_to, batch in reader.batches("logs", row, read_up_to):  # noqa: B007, B020
                for event in (each for each in batch if not node or is_within(each.node or "", node)):
                    log = event.of(LOG)
                    assert log
                    if "hidden" in log and not store:
                        hidden[event.node] = None
                    lines = _revealed(store, log["hidden"]) if "hidden" in log and store else log["lines"]
                    _print(f"{event.time:8.3f} {row.id} {event.node} #{log['attempt']} {log['stream']}", lines)
            if not goes_on:
                break
            sys.stdout.flush()
            time.sleep(FOLLOW_EVERY)
        if store:
            _reveal_outputs(read_record(reader, row), node, store)
    if hidden:
        sys.stderr.write(f"the logs of {listing(filter(None, hidden))} are sensitive; --reveal shows them\n")
    return 0


def _reveal_outputs(record: RunRecord, within: str | None, store: Store) -> None:
    for node in record.nodes.values():
        if Packed(node.output, node.recipe).is_sensitive and (not within or is_within(node.id, within)):
            output = _revealed(store, (node.output, node.recipe))
            text = output if isinstance(output, str) else write_json(output, default=repr)
            _print(f"{node.end or 0:8.3f} {record.head['run_id']} {node.id} #{node.attempts} output", text.split("\n"))


def _revealed(store: Store, stored: Stored) -> Any:
    try:
        return store.unpack(Packed(*stored))[0]
    except MissingKey as problem:
        raise Refused(f"--reveal can't show what is sensitive: {problem}") from None
    except Lost as problem:
        return [f"({problem})"]


def _print(label: str, lines: list[str]) -> None:
    sys.stdout.writelines(f"{label} | {printable(line)}\n" for line in lines)
