"""The record of scheduled times. It outlives their runs, so that a pruned one is not run again."""

import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing

from yamldag.record.database import connect, explained, one, storable, transaction
from yamldag.record.folder import StateFolder


def state_of(state: StateFolder, identity: str, moment: int) -> str | None:
    """`started`, `skipped`, or None. `moment` is in seconds since 1970."""
    with explained(state), closing(connect(state)) as connection:
        row = one(connection, "SELECT state FROM scheduled WHERE identity = ? AND time = ?", storable(identity), moment)
        return row and str(row[0])


def mark(connection: sqlite3.Connection, head: Mapping[str, str], how: str) -> None:
    """Call it in the transaction that enters the run."""
    row = (storable(head["identity"]), int(head["scheduled"]), how, head["run_id"])
    connection.execute("REPLACE INTO scheduled VALUES (?, ?, ?, ?)", row)


def record_skip(state: StateFolder, head: Mapping[str, str], reason: str) -> None:
    """A skipped time shows among the runs, with no nodes."""
    facts = (head["run_id"], storable(head["workflow"]), storable(head["identity"]), head["started"])
    with explained(state), closing(connect(state)) as connection, transaction(connection):
        connection.execute(
            "INSERT INTO runs (id, workflow, identity, started, status, touched, error) "
            "VALUES (?, ?, ?, ?, 'skipped', ?, ?)",
            (*facts, time.time(), storable(reason)),
        )
        mark(connection, head, "skipped")
