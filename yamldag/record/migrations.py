"""The journal's formats. Format N is what the first N migrations make; a released one is never edited."""

import sqlite3
from collections.abc import Callable, Sequence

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
        from yamldag.record.format_1 import upgrade_events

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
