"""The tables that outlive runs: `once` keys and cached outputs. Each key has a folder for its blobs."""

import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from yamldag.core.json_text import read_json
from yamldag.record.database import from_json, one, to_json
from yamldag.record.events import Stored
from yamldag.record.folder import StateFolder
from yamldag.record.interface import Claim, Holder
from yamldag.secrets import MASK, Keyring, Lost, MissingKey, StoredValue, adopt

COLUMNS = "state, key, token, run_id, node, site, output, is_raw, call_key, arguments"
RESPELLED = "an older yamldag stored a key that differs only in how a number is spelled"


def read_cache(connection: sqlite3.Connection, state: StateFolder, key: str) -> tuple[float, Stored] | None:
    row = one(connection, "SELECT stored, output FROM cache WHERE key = ?", key)
    return row and (time.time() - row[0], _load_output(state, key, row[1]))


def write_cache(connection: sqlite3.Connection, state: StateFolder, key: str, output: Stored, seconds: float) -> None:
    if output[1]:
        delete_blobs(state, key)
    if kept := _store_output(state, key, output):
        now = time.time()
        connection.execute("REPLACE INTO cache VALUES (?, ?, ?, ?)", (key, now, now + seconds, kept))


def _store_output(state: StateFolder, key: str, output: Stored) -> str | None:
    """Returns an output as JSON, after linking its blobs into the key's folder, or None if a blob is missing."""
    with suppress(Lost):
        return to_json(adopt(StoredValue(*output), lambda: state.make("kept", key)))
    return None


def _load_output(state: StateFolder, key: str, text: str) -> Stored:
    output: Stored = from_json(text, state, f"kept/{key}")
    return output


def delete_blobs(state: StateFolder, key: str) -> None:
    shutil.rmtree(state.path / "kept" / key, ignore_errors=True)


def find(
    connection: sqlite3.Connection, state: StateFolder, claim: Claim, keyring: Keyring, trusts_new_key: bool
) -> Holder | None:
    """Returns the holder of the owner's key, else of the same key for the same call, else an `unchecked` one."""

    def holders(condition: str, *parameters: Any) -> Iterator[Holder]:
        for *columns, output, is_raw, call_key, arguments in connection.execute(
            f"SELECT {COLUMNS} FROM once WHERE {condition}", parameters
        ).fetchall():
            stored = output and _load_output(state, columns[1], output)
            holder = Holder._make([*columns, stored, bool(is_raw), call_key, (), None, False])
            yield _compared(holder, read_json(arguments), claim, keyring) if arguments else holder

    if own := next(holders(f"key IN ({_placeholders(claim.keys)})", *claim.keys), None):
        return own if claim.compare else own._replace(differing=(), why_unchecked=None)
    others = list(holders(f"name IN ({_placeholders(claim.names)}) AND tool = ?", *claim.names, claim.tool))
    if same := next((each for each in others if not (each.differing or each.why_unchecked)), None):
        return same
    if trusts_new_key:
        return None
    uncertain = [each for each in others if not each.differing]
    respelled = holders(f"key IN ({_placeholders(claim.respellings)}) AND name IS NULL", *claim.respellings)
    uncertain += [each._replace(why_unchecked=RESPELLED) for each in respelled]
    # Sensitive keys are stored as keyed digests, so those made with another encryption key could be any key.
    key_id = key.id if (key := keyring.existing()) else ""
    searches = [("owner", claim.owner), *([("tool", claim.tool)] if ":" in claim.keys[0] else [])]
    for column, value in searches:
        for sign in "<>":
            for each in holders(f"{column} = ? AND key_id {sign} ? AND state != 'claimed' LIMIT 1", value, key_id):
                uncertain.append(each._replace(why_unchecked=str(keyring.missing())))
    return uncertain[0]._replace(state="unchecked", differing=()) if uncertain else None


def _placeholders(values: Sequence[str]) -> str:
    return ", ".join("?" * len(values))


def _compared(holder: Holder, stored: dict[str, str], claim: Claim, keyring: Keyring) -> Holder:
    differing, why_unchecked = sorted(stored.keys() ^ claim.arguments.keys()), None
    for name in (name for name in stored if name in claim.arguments):
        try:
            if not keyring.matches(stored[name], claim.arguments[name][1]):
                differing.append(name)
        except MissingKey as problem:
            why_unchecked = str(problem)
    return holder._replace(differing=differing, why_unchecked=None if differing else why_unchecked)


def insert(connection: sqlite3.Connection, claim: Claim, token: str, run_id: str, node: str, site: str) -> str:
    key = claim.keys[0]
    arguments = to_json({name: forms[0] for name, forms in claim.arguments.items()})
    key_id = key.partition(":")[0] if ":" in key else None
    connection.execute(
        "REPLACE INTO once (key, state, token, run_id, node, site, owner, name, tool, arguments, key_id) "
        "VALUES (?, 'claimed', ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (key, token, run_id, node, site, claim.owner, claim.names[0], claim.tool, arguments, key_id),
    )
    return key


def set_state(connection: sqlite3.Connection, key: str, token: str | None, state: str | None) -> None:
    """Sets a key's state, or frees it for None. Does nothing if it is done or has been claimed again."""
    change = "UPDATE once SET state = :state" if state else "DELETE FROM once"
    query = f"{change} WHERE key = :key AND token IS :token AND state != 'done'"
    connection.execute(query, {"key": key, "token": token, "state": state})


def start(connection: sqlite3.Connection, key: str, token: str | None, call_key: str | None) -> None:
    """Opens a key as its call starts, and keeps the call's idempotency key for another run's `confirm`."""
    query = "UPDATE once SET state = 'open', call_key = ? WHERE key = ? AND token IS ? AND state != 'done'"
    connection.execute(query, (call_key, key, token))


def release_reservations(connection: sqlite3.Connection, key: str, token: str | None) -> None:
    """Frees what a key's call has reserved, as it is found not to have happened. That may be another run's call."""
    connection.execute(
        "DELETE FROM reservations WHERE once_token = :token "
        "AND EXISTS (SELECT 1 FROM once WHERE key = :key AND token = :token AND state = 'open')",
        {"key": key, "token": token},
    )


def finish(
    connection: sqlite3.Connection, state: StateFolder, key: str, token: str | None, output: Stored, is_raw: bool
) -> None:
    """Records a key's success. Only the same claim may correct the output of a key that is done."""
    row = one(connection, "SELECT state, token FROM once WHERE key = ?", key)
    if row and row[0] == "done" and row[1] != token:
        return
    kept = _store_output(state, key, output) or to_json([MASK, {"lost": True}])
    connection.execute("INSERT OR IGNORE INTO once (key, state, run_id, node) VALUES (?, 'done', '', '')", (key,))
    query = "UPDATE once SET state = 'done', token = ?, output = ?, is_raw = ? WHERE key = ?"
    connection.execute(query, (token, kept, is_raw, key))


def free_undone(connection: sqlite3.Connection, key: str, token: str | None) -> None:
    """Frees the key of a call that was undone, and counts that, so that the next call gets another `this.key`."""
    if connection.execute("DELETE FROM once WHERE key = ? AND token IS ?", (key, token)).rowcount:
        connection.execute("INSERT INTO undone_keys VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", (key,))


def undo_count(connection: sqlite3.Connection, key: str) -> int:
    row = one(connection, "SELECT count FROM undone_keys WHERE key = ?", key)
    return row[0] if row else 0
