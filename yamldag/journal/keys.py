"""`once` keys and the cache. Their blobs have a folder for each key, so that they outlive the run that made them."""

import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from yamldag.core.keeping import Holder
from yamldag.journal.database import from_json, one, to_json
from yamldag.journal.folder import StateFolder
from yamldag.secrets import SENSITIVE, Lost, Packed, Store, Vault


def holder_of(connection: sqlite3.Connection, state: StateFolder, key: str) -> Holder | None:
    row = one(connection, "SELECT state, run_id, node, output FROM once WHERE key = ?", key)
    return row and Holder(row[0], row[1], row[2], row[3] and from_json(row[3], state, f"kept/{key}"))


def claim(
    connection: sqlite3.Connection,
    state: StateFolder,
    key: str,
    run_id: str,
    node: str,
    overrule: bool,
    is_live: Callable[[Holder], bool],
) -> Holder | None:
    if holder := holder_of(connection, state, key):
        holder = holder._replace(is_live=holder.state != "done" and is_live(holder))
        if holder.is_live or holder.state == "done" or (holder.state == "open" and not overrule):
            return holder
    connection.execute("REPLACE INTO once VALUES (?, 'claimed', ?, ?, NULL)", (key, run_id, node))
    return None


def move(connection: sqlite3.Connection, key: str, state: str | None) -> None:
    """With no state, free the key."""
    if state:
        connection.execute("UPDATE once SET state = ? WHERE key = ? AND state != 'done'", (state, key))
    else:
        connection.execute("DELETE FROM once WHERE key = ? AND state != 'done'", (key,))


def finish(
    connection: sqlite3.Connection, state: StateFolder, key: str, run_id: str, node: str, output: Packed
) -> None:
    holder = holder_of(connection, state, key)
    if not holder or holder.state != "done":
        kept = to_json(_kept(state, key, output) or SENSITIVE)
        connection.execute("REPLACE INTO once VALUES (?, 'done', ?, ?, ?)", (key, run_id, node, kept))


def recall(connection: sqlite3.Connection, state: StateFolder, key: str) -> tuple[float, Any] | None:
    row = one(connection, "SELECT stored, output FROM cache WHERE key = ?", key)
    return row and (time.time() - row[0], from_json(row[1], state, f"kept/{key}"))


def remember(connection: sqlite3.Connection, state: StateFolder, key: str, output: Packed, seconds: float) -> None:
    if output.recipe:
        forget_blobs(state, key)
    if kept := _kept(state, key, output):
        now = time.time()
        connection.execute("REPLACE INTO cache VALUES (?, ?, ?, ?)", (key, now, now + seconds, to_json(kept)))


def forget_blobs(state: StateFolder, key: str) -> None:
    shutil.rmtree(state.path / "kept" / key, ignore_errors=True)


def _kept(state: StateFolder, key: str, output: Packed) -> Packed | None:
    with suppress(Lost):
        return Store(Vault({}), lambda: state.make("kept", key)).adopt(output) if output.recipe else output
    return None
