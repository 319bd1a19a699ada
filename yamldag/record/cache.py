"""Cached outputs. Their blobs, like those of `once`, have a folder for each key, so that they outlive their run."""

import shutil
import sqlite3
import time
from contextlib import suppress

from yamldag.record.database import from_json, one, to_json
from yamldag.record.events import Stored
from yamldag.record.folder import StateFolder
from yamldag.secrets import Lost, Packed, adopt


def recall(connection: sqlite3.Connection, state: StateFolder, key: str) -> tuple[float, Stored] | None:
    row = one(connection, "SELECT stored, output FROM cache WHERE key = ?", key)
    return row and (time.time() - row[0], read_kept(state, key, row[1]))


def remember(connection: sqlite3.Connection, state: StateFolder, key: str, output: Stored, seconds: float) -> None:
    if output[1]:
        forget_blobs(state, key)
    if kept := keep(state, key, output):
        now = time.time()
        connection.execute("REPLACE INTO cache VALUES (?, ?, ?, ?)", (key, now, now + seconds, kept))


def keep(state: StateFolder, key: str, output: Stored) -> str | None:
    """An output as JSON, with its blobs linked into the key's folder. None if one is gone."""
    with suppress(Lost):
        return to_json(adopt(Packed(*output), lambda: state.make("kept", key)))
    return None


def read_kept(state: StateFolder, key: str, text: str) -> Stored:
    output: Stored = from_json(text, state, f"kept/{key}")
    return output


def forget_blobs(state: StateFolder, key: str) -> None:
    shutil.rmtree(state.path / "kept" / key, ignore_errors=True)
