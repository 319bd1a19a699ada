"""Queries on SQLite."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from yamldag.core import limits
from yamldag.core.errors import CallError, TransientError
from yamldag.syntax.sql import tokens
from yamldag.tools.blocking import Brake
from yamldag.tools.sql.query import SEVERAL_STATEMENTS, Query, Rows, too_many_rows

LOCK_SECONDS = 5.0
MEMORY = ":memory:"
ADDRESS = re.compile(r"///(?P<file>[^?]+)(?P<options>\?.*)?", re.DOTALL)
# Only these can leave something in a database that was not there.
FOUNDING_VERBS = {"create", "pragma"}
# Outside a transaction these can fail and still keep rows: with OR FAIL, or when a row that they return is refused.
WRITING_VERBS = {"insert", "update", "delete", "replace", "with"}


class Statement(NamedTuple):
    verb: str
    text: str


def run(query: Query, brake: Brake) -> Rows:
    statements = list(_statements(query.text))
    if query.values and len(statements) > 1:
        raise CallError("args", SEVERAL_STATEMENTS)
    path, options = _locate(query)
    # A mistyped name must leave no empty file behind, so an empty database in memory stands in for it.
    absent = path is not None and not os.path.exists(path) and FOUNDING_VERBS.isdisjoint(s.verb for s in statements)
    try:
        with closing(_connect(MEMORY if path is None or absent else path.as_uri() + options)) as connection:
            brake.interrupt = connection.interrupt
            return _execute_all(connection, statements, query.values, brake)
    except OverflowError:
        raise CallError("args", "a number is too large for SQLite's 64 bits; pass it as text") from None
    except sqlite3.Error as error:
        raise _failure(error, path, absent) from None


def _statements(text: str) -> Iterator[Statement]:
    start, verb = 0, ""
    for token in tokens(text):
        # A semicolon inside a trigger ends nothing.
        if token.text == ";" and sqlite3.complete_statement(text[start : token.end]):
            if verb:
                yield Statement(verb, text[start : token.end])
            start, verb = token.end, ""
        else:
            verb = verb or token.text.lower()
    if verb:
        yield Statement(verb, text[start:])


def _locate(query: Query) -> tuple[Path | None, str]:
    address = ADDRESS.fullmatch(query.address)
    if not address or "\0" in (name := unquote(address["file"])):
        raise CallError("args", "url names no file; write sqlite:///FILE, or sqlite:////PATH from the root")
    return None if name == MEMORY else query.folder / os.path.expanduser(name), address["options"] or ""


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, timeout=LOCK_SECONDS, isolation_level=None, cached_statements=0, uri=True)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.OUTPUT_BYTES)
    return connection


def _execute_all(connection: sqlite3.Connection, statements: list[Statement], values: list[Any], brake: Brake) -> Rows:
    """Several statements take effect together or not at all, and the last that gives rows gives the output."""
    rows = Rows()
    for verb, text in statements:
        # A leading pragma, such as foreign_keys, would do nothing inside the transaction.
        if len(statements) > 1 and verb != "pragma" and not connection.in_transaction:
            connection.execute("BEGIN IMMEDIATE")
        elif verb in WRITING_VERBS and not connection.in_transaction:
            connection.execute("BEGIN")
        brake.check()
        if verb not in ("begin", "commit", "end"):
            rows = _fetch(connection.execute(text, values)) or rows
    brake.check()
    connection.commit()
    return rows


def _fetch(cursor: sqlite3.Cursor) -> Rows | None:
    if cursor.description is None:
        return None
    rows = Rows([column[0] for column in cursor.description])
    for row in cursor:
        rows.add(row)
    return rows


def _failure(error: sqlite3.Error, path: Path | None, absent: bool) -> CallError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return TransientError(f"the database {path} is locked by another connection; add retry to wait longer")
    if code == sqlite3.SQLITE_TOOBIG:
        return too_many_rows()
    message = f"SQLite refused the query: {error}"
    if absent:
        message += f"; the database {path} does not exist, so check url, or create its tables first"
    elif code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB):
        message = f"can't open the database {path}: {error}; check url, and that the file's folder exists"
    elif "bindings supplied" in message:
        message = "the query has a placeholder of its own, such as ? or :name; write a reference in its place"
    return CallError("tool", message, retryable=False)
