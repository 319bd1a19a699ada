"""Opening the journal: its creation, its format, and what its faults mean to a person."""

import errno
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from yamldag.core.errors import Refused
from yamldag.core.json_text import BadJson, read_json, write_json
from yamldag.record.folder import OWNER_FILE, Lock, StateFolder

# The journal's formats. Format N is what the first N migrations make; a released one is never edited.


Migration = Sequence[str | Callable[[sqlite3.Connection], None]]

# An event's or log's id is its run's number shifted left by 32 bits, plus a count: one run's rows lie together, and a
# commit touches one B-tree.
FORMAT_1 = (
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        workflow TEXT NOT NULL,
        identity TEXT NOT NULL,
        status TEXT NOT NULL,
        started TEXT NOT NULL,
        touched REAL NOT NULL,
        wall REAL,
        error TEXT,
        in_doubt INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX runs_by_identity ON runs (identity, number)",
    "CREATE TABLE origins (run INTEGER PRIMARY KEY, origin TEXT NOT NULL)",
    "CREATE TABLE summaries (run INTEGER PRIMARY KEY, nodes TEXT NOT NULL)",
    "CREATE TABLE events (id INTEGER PRIMARY KEY, batch TEXT NOT NULL)",
    "CREATE TABLE logs (id INTEGER PRIMARY KEY, batch TEXT NOT NULL)",
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL,
        ticket TEXT NOT NULL,
        answer TEXT NOT NULL,
        UNIQUE (run, ticket)
    )""",
    """CREATE TABLE once (
        key TEXT PRIMARY KEY, state TEXT NOT NULL, run_id TEXT NOT NULL, node TEXT NOT NULL, output TEXT
    )""",
    """CREATE TABLE scheduled (
        identity TEXT NOT NULL, time INTEGER NOT NULL, state TEXT NOT NULL, run_id TEXT NOT NULL,
        PRIMARY KEY (identity, time)
    )""",
    "CREATE TABLE cache (key TEXT PRIMARY KEY, stored REAL NOT NULL, expires REAL NOT NULL, output TEXT NOT NULL)",
)


def _upgrade_events(connection: sqlite3.Connection) -> None:
    if connection.execute("SELECT 1 FROM events LIMIT 1").fetchall():
        from yamldag.record.migrations import upgrade_events

        upgrade_events(connection)


# A `once` row has the digests of its owner, of its key alone and of each argument; format 1 rows have none of them.
# `key_id` names the encryption key, where the digest of the `once` key is a keyed one.
FORMAT_2: Migration = (
    *(
        f"ALTER TABLE once ADD COLUMN {column} TEXT"
        for column in ("token", "site", "owner", "name", "tool", "arguments", "key_id")
    ),
    "ALTER TABLE once ADD COLUMN is_raw INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX once_by_name ON once (name)",
    "CREATE INDEX keyed_once_by_owner ON once (owner, key_id) WHERE key_id IS NOT NULL",
    "CREATE INDEX keyed_once_by_tool ON once (tool, key_id) WHERE key_id IS NOT NULL",
    _upgrade_events,
)

MIGRATIONS: Sequence[Migration] = (FORMAT_1, FORMAT_2)


APPLICATION_ID = int.from_bytes(b"ydag")
PATIENCE_SECONDS = 30
RUN_SHIFT = 32
# The ticket of a request to cancel; any other ticket is an approval's.
CANCEL = "cancel"

to_json = partial(write_json, compact=True, ensure_ascii=True)


class JournalError(Refused):
    pass


def rows_of(run_number: int) -> tuple[int, int]:
    """The first and last id of a run's events or logs."""
    return run_number << RUN_SHIFT, ((run_number + 1) << RUN_SHIFT) - 1


def storable(text: str | None) -> str | None:
    """SQLite refuses lone surrogates, which file names and process output may hold."""
    return text and text.encode(errors="backslashreplace").decode()


def from_json(text: str, state: StateFolder, blob_folder: str) -> Any:
    """Blobs are named by their full paths, and the state folder may have moved since these were written."""
    if '"$blob"' in text:
        here = f'"$blob":{to_json(str(state.path))[:-1]}'
        text = re.sub(rf'"\$blob":"(?:[^"\\]|\\.)*(?=/{blob_folder}/)', lambda _: here, text)
    return read_json(text, check=False)


@contextmanager
def explained(state: StateFolder) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, BadJson) as problem:
        raise JournalError(f"the journal {state.database} {_explain(problem)}") from None


def _explain(problem: Exception) -> str:
    name = getattr(problem, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or isinstance(problem, BadJson):
        return _damaged(str(problem))
    if name.startswith("SQLITE_BUSY"):
        return f"has been locked by another process for {PATIENCE_SECONDS}s; end that process, then try again"
    if isinstance(problem, OSError) and problem.errno == errno.EMFILE:
        return "can't be opened: too many open files; start fewer runs at once, or raise the ulimit"
    cause = problem.strerror if isinstance(problem, OSError) else problem
    return f"can't be used: {cause}; free disk space, make its folder writable, or set YAMLDAG_HOME to another folder"


def _damaged(cause: str) -> str:
    return (
        f"is damaged ({cause}); nothing was deleted. Restore it from a backup or with `sqlite3 .recover`, or move "
        "it aside to start afresh, which forgets all runs and once keys"
    )


def connect(state: StateFolder) -> sqlite3.Connection:
    """Open the journal, making or upgrading it if need be. Call it inside `explained`."""
    if not state.database.exists():
        _create(state)
    connection = _open(state.database)
    try:
        if _format_of(connection, state) < len(MIGRATIONS):
            _migrate(connection)
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def one(connection: sqlite3.Connection, query: str, *parameters: Any) -> Any:
    """The first row. Reading them all ends the statement, which would else pin an old view of the journal."""
    rows = connection.execute(query, parameters).fetchall()
    return rows[0] if rows else None


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=PATIENCE_SECONDS, isolation_level=None, check_same_thread=False)
    # On macOS a plain sync stops at the disk's cache. A reader needs this too: the last to close makes a checkpoint.
    connection.execute("PRAGMA fullfsync = ON")
    return connection


def _create(state: StateFolder) -> None:
    """It appears whole or not at all, so an empty file is known for damage and never taken for a new journal."""
    lock = Lock(state, "creation")
    if not lock.take(PATIENCE_SECONDS):
        raise JournalError(f"another process has been making {state.database} for too long; end it, then try again")
    try:
        if not state.database.exists():
            draft = state.database.with_suffix(".new")
            os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, OWNER_FILE))
            with closing(_open(draft)) as connection:
                connection.execute("PRAGMA journal_mode = MEMORY")
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                _migrate(connection)
                connection.execute("PRAGMA journal_mode = WAL")
            _set_aside_old_log(state.database)
            draft.rename(state.database)
    finally:
        lock.release()


def _set_aside_old_log(database: Path) -> None:
    """A journal that is moved away after a crash leaves its log, which SQLite would play into the new one."""
    Path(f"{database}-shm").unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        Path(f"{database}-wal").replace(f"{database}-wal.old")


def _format_of(connection: sqlite3.Connection, state: StateFolder) -> int:
    if one(connection, "PRAGMA application_id")[0] != APPLICATION_ID:
        raise JournalError(f"the journal {state.database} {_damaged('it is empty, or no yamldag journal')}")
    version: int = one(connection, "PRAGMA user_version")[0]
    if version > len(MIGRATIONS):
        raise JournalError(
            f"the journal {state.database} has format {version}, which is newer than this yamldag's "
            f"{len(MIGRATIONS)}; upgrade yamldag. The journal was not changed"
        )
    return version


def _migrate(connection: sqlite3.Connection) -> None:
    with transaction(connection):
        # Read again under the lock, since another process may have got there first.
        for statements in MIGRATIONS[one(connection, "PRAGMA user_version")[0] :]:
            for statement in statements:
                if callable(statement):
                    statement(connection)
                else:
                    connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
