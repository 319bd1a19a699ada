"""Queries on PostgreSQL. Rows are read one at a time, so that a result past the limit never fills memory."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg import generators
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int4
from psycopg.types.string import TextLoader

from yamldag.core.errors import CallError, TransientError
from yamldag.core.values import normalize
from yamldag.syntax.sql import tokens
from yamldag.tools.blocking import GRACE_SECONDS, Brake
from yamldag.tools.sql.query import SEVERAL_STATEMENTS, Query, Rows

Connection = psycopg.Connection[Any]
CONNECT_SECONDS = 30
RANGES = [f"{kind}{many}range" for kind in ("int4", "int8", "num", "date", "ts", "tstz") for many in ("", "multi")]
# The server's own text for these is exact, and Python's types for them are not, or are no JSON values.
KEPT_AS_TEXT = ("numeric", "date", "interval", "inet", "cidr", *RANGES)
# A serialization failure, a deadlock and a lock that was not free: each is rolled back.
PASSING_STATES = ("40001", "40P01", "55P03")
LOST_CONNECTION_STATES = ("08003", "08006", "57P01", "57P02")
UNTYPED_PARAMETER = "42P18"
# A failure to connect carries no code.
LASTING_REFUSAL = re.compile(r"authentication failed|does not exist|no password|pg_hba|certificate|invalid \w+ value")
URL_FIX = "write postgresql://USER:PASSWORD@HOST/DATABASE, with signs such as @, / and % in a password percent-encoded"


def run(query: Query, brake: Brake) -> Rows:
    # The server makes one transaction of all the statements in a query, where they allow one.
    with closing(_connect(query.address)) as connection:
        brake.interrupt = partial(connection.cancel_safe, timeout=GRACE_SECONDS)
        brake.check()
        exchange = _Exchange(connection)
        try:
            return exchange.carry_out(query)
        except psycopg.Error as error:
            raise _failure(error, connection.broken, exchange.committed) from None
        finally:
            _cancel_if_running(connection)


def _settings(address: str) -> dict[str, Any]:
    credentials = address.removeprefix("//").rpartition("@")[0]
    # libpq would take the rest of such a password for the host or port, and quote it in its message.
    if address.startswith("//") and not re.search("[@/]", credentials):
        with suppress(psycopg.Error, ValueError):
            return conninfo_to_dict(f"postgresql:{address}")
    raise CallError("args", f"url can't be read; {URL_FIX}")


def _connect(address: str) -> Connection:
    settings = {"connect_timeout": CONNECT_SECONDS, **_settings(address), "client_encoding": "utf8"}
    try:
        connection = psycopg.connect(autocommit=True, **settings)
    except psycopg.Error as error:
        message = f"can't connect to PostgreSQL: {' '.join(str(error).split())}"
        if LASTING_REFUSAL.search(message) or not isinstance(error, psycopg.OperationalError):
            raise CallError("tool", f"{message}; check url", retryable=False) from None
        raise TransientError(message) from None
    for name in KEPT_AS_TEXT:
        connection.adapters.register_loader(name, TextLoader)
    return connection


class _Exchange:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._transformer = Transformer(connection)
        # Whether a COMMIT of the query's own, or of a procedure's, may have made a part of it last.
        self.committed = False

    def carry_out(self, query: Query) -> Rows:
        self._send(query)
        self.committed = _may_commit_unseen(query.text)
        rows, is_open = Rows(), False
        for result in self._results():
            if result.status == ExecStatus.COMMAND_OK:
                self.committed |= result.command_status == b"COMMIT"
                continue
            self._transformer.set_pgresult(result, set_loaders=not is_open)
            if not is_open:
                rows = Rows([(result.fname(index) or b"").decode() for index in range(result.nfields)])
            if is_open := result.status == ExecStatus.SINGLE_TUPLE:
                rows.add(self._row())
        self._connection.commit()
        return rows

    def _send(self, query: Query) -> None:
        wire = self._connection.pgconn
        if query.values:
            values, types = self._dumped(query.values)
            wire.send_query_params(query.text.encode(), values, types)
        else:
            wire.send_query(query.text.encode())
        wire.set_single_row_mode()
        self._connection.wait(generators.send(wire))

    def _dumped(self, values: list[Any]) -> tuple[Any, Any]:
        # As a smallint, which psycopg would choose, 200 * 200 overflows.
        widened = [Int4(value) if type(value) is int and abs(value) < 2**31 else value for value in values]
        try:
            return self._transformer.dump_sequence(widened, [PyFormat.TEXT] * len(values)), self._transformer.types
        except psycopg.Error as error:
            raise CallError("args", f"a value can't be a parameter: {error}") from None

    def _results(self) -> Iterator[PGresult]:
        while (result := self._connection.wait(generators.fetch(self._connection.pgconn))) is not None:
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            if result.status in (ExecStatus.COPY_IN, ExecStatus.COPY_OUT):
                raise CallError("args", "COPY has no standard input or output here; use INSERT or SELECT")
            yield result

    def _row(self) -> Any:
        try:
            return normalize(self._transformer.load_row(0, tuple))
        except (ValueError, NotImplementedError, psycopg.DataError) as problem:
            raise CallError("output", f"a row can't be kept: {problem}; cast that column with ::text") from None


def _may_commit_unseen(text: str) -> bool:
    """The server says nothing of a COMMIT inside a procedure or a DO block."""
    verb = next(token.text.lower() for token in tokens(text) if token.text != ";")
    return verb == "call" or (verb == "do" and bool(re.search(r"\b(commit|call)\b", text, re.IGNORECASE)))


def _cancel_if_running(connection: Connection) -> None:
    if connection.info.transaction_status == TransactionStatus.ACTIVE:
        with suppress(psycopg.Error):
            connection.cancel_safe(timeout=GRACE_SECONDS)


def _failure(error: psycopg.Error, broken: bool, committed: bool) -> CallError:
    details = (error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint)
    cause = "; ".join(" ".join(each.split()).rstrip(".") for each in details if each)
    if broken or error.sqlstate in LOST_CONNECTION_STATES or (not error.sqlstate and "connection" in cause):
        return CallError("transient", f"the connection to PostgreSQL was lost: {cause}", maybe_done=True)
    if error.sqlstate in PASSING_STATES:
        return CallError("transient", f"PostgreSQL gave the query up: {cause}", maybe_done=committed)
    if "multiple commands" in cause:
        return CallError("args", SEVERAL_STATEMENTS)
    fix = "; give that reference a type, as in $<x>::text" if error.sqlstate == UNTYPED_PARAMETER else ""
    return CallError("tool", f"PostgreSQL refused the query: {cause}{fix}", maybe_done=committed, retryable=False)
