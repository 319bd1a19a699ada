"""The table of each workflow's `state`: the values that its last successful run, or `yamldag state --set`, left."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from typing import TypedDict

from yamldag.core.json_text import read_json
from yamldag.record.database import connect, journal_errors, one, storable, to_json, transaction
from yamldag.record.events import Stored
from yamldag.record.folder import StateFolder


class Snapshot(TypedDict):
    """A workflow's saved values at one moment."""

    values: dict[str, Stored]
    # Every later write has a higher version.
    version: int


def read(folder: StateFolder, identity: str) -> Snapshot:
    """Returns the saved values. It creates no journal. Raises JournalError."""
    with journal_errors(folder):
        if not folder.database.exists():
            return {"values": {}, "version": 0}
        with closing(connect(folder)) as connection:
            query = "SELECT name, value, version FROM state WHERE identity = ?"
            rows = connection.execute(query, (storable(identity),)).fetchall()
        values = {name: read_json(text, check=False) for name, text, _ in rows}
        return {"values": values, "version": max((version for _, _, version in rows), default=0)}


def is_superseded(connection: sqlite3.Connection, identity: str, run_number: int, version: int) -> bool:
    """Returns whether a later run has saved a value, or a person has set one since the run read `version`."""
    query = "SELECT 1 FROM state WHERE identity = ? AND (run > ? OR (run IS NULL AND version > ?))"
    return bool(one(connection, query, storable(identity), run_number, version))


def write(connection: sqlite3.Connection, identity: str, values: Mapping[str, Stored], run_number: int | None) -> None:
    """Saves values within the caller's transaction. `run_number` is None for those that a person sets."""
    version = one(connection, "SELECT coalesce(max(version), 0) + 1 FROM state")[0]
    rows = [(storable(identity), name, to_json(value), version, run_number) for name, value in values.items()]
    connection.executemany("REPLACE INTO state VALUES (?, ?, ?, ?, ?)", rows)


def set_by_hand(folder: StateFolder, identity: str, values: Mapping[str, Stored]) -> None:
    """Saves all the values or none, and syncs them to disk. Raises JournalError."""
    with journal_errors(folder), closing(connect(folder)) as connection:
        connection.execute("PRAGMA synchronous = FULL")
        with transaction(connection):
            write(connection, identity, values, None)
