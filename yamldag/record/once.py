"""The table of `once` keys."""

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

# Cached outputs. Their blobs, like those of `once`, have a folder for each key, so that they outlive their run.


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
        return to_json(adopt(StoredValue(*output), lambda: state.make("kept", key)))
    return None


def read_kept(state: StateFolder, key: str, text: str) -> Stored:
    output: Stored = from_json(text, state, f"kept/{key}")
    return output


def forget_blobs(state: StateFolder, key: str) -> None:
    shutil.rmtree(state.path / "kept" / key, ignore_errors=True)


COLUMNS = "state, key, token, run_id, node, site, output, is_raw, arguments"
RESPELLED = "an older yamldag stored a key that differs only in how a number is spelled"


def find(
    connection: sqlite3.Connection, state: StateFolder, claim: Claim, keyring: Keyring, trusts_new_key: bool
) -> Holder | None:
    """Who has the owner's key, or else the same key for the same call. Failing that, who may have it."""

    def holders(condition: str, *parameters: Any) -> Iterator[Holder]:
        for *facts, output, is_raw, arguments in connection.execute(
            f"SELECT {COLUMNS} FROM once WHERE {condition}", parameters
        ).fetchall():
            holder = Holder._make(
                [*facts, output and read_kept(state, facts[1], output), bool(is_raw), (), None, False]
            )
            yield _compared(holder, read_json(arguments), claim, keyring) if arguments else holder

    if own := next(holders(f"key IN ({_marks(claim.keys)})", *claim.keys), None):
        return own if claim.compare else own._replace(differing=(), why_unchecked=None)
    others = list(holders(f"name IN ({_marks(claim.names)}) AND tool = ?", *claim.names, claim.tool))
    if same := next((each for each in others if not (each.differing or each.why_unchecked)), None):
        return same
    if trusts_new_key:
        return None
    unsure = [each for each in others if not each.differing]
    respelled = holders(f"key IN ({_marks(claim.respellings)}) AND name IS NULL", *claim.respellings)
    unsure += [each._replace(why_unchecked=RESPELLED) for each in respelled]
    # Sensitive keys are stored as keyed digests, so those made with another encryption key could be any key.
    key_id = key.id if (key := keyring.existing()) else ""
    searches = [("owner", claim.owner), *([("tool", claim.tool)] if ":" in claim.keys[0] else [])]
    for column, value in searches:
        for sign in "<>":
            for each in holders(f"{column} = ? AND key_id {sign} ? AND state != 'claimed' LIMIT 1", value, key_id):
                unsure.append(each._replace(why_unchecked=str(keyring.missing())))
    return unsure[0]._replace(state="unchecked", differing=()) if unsure else None


def _marks(values: Sequence[str]) -> str:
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


def move(connection: sqlite3.Connection, key: str, token: str | None, state: str | None) -> None:
    """With no state, free the key. Nothing happens if it is done, or has been claimed again since."""
    change = "UPDATE once SET state = :state" if state else "DELETE FROM once"
    query = f"{change} WHERE key = :key AND token IS :token AND state != 'done'"
    connection.execute(query, {"key": key, "token": token, "state": state})


def finish(
    connection: sqlite3.Connection, state: StateFolder, key: str, token: str | None, output: Stored, is_raw: bool
) -> None:
    """Record a key's success. Only the same claim may correct the output of one that is done."""
    row = one(connection, "SELECT state, token FROM once WHERE key = ?", key)
    if row and row[0] == "done" and row[1] != token:
        return
    kept = keep(state, key, output) or to_json([MASK, {"lost": True}])
    connection.execute("INSERT OR IGNORE INTO once (key, state, run_id, node) VALUES (?, 'done', '', '')", (key,))
    query = "UPDATE once SET state = 'done', token = ?, output = ?, is_raw = ? WHERE key = ?"
    connection.execute(query, (token, kept, is_raw, key))
