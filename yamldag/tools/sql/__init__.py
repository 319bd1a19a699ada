"""The `sql` tool: a query on SQLite or PostgreSQL, committed if it succeeds."""

from functools import partial
from importlib import import_module
from typing import Any, cast

from yamldag.core.errors import CallError, missing_extra
from yamldag.core.tool import Args, Context
from yamldag.core.values import ParameterizedText
from yamldag.language.binding.sql import Statements, tokens
from yamldag.tools.invoking import Brake, in_stoppable_thread
from yamldag.tools.sql.query import Query

DIALECTS = {"sqlite": "sqlite", "postgresql": "postgresql", "postgres": "postgresql"}


async def call(args: Args, context: Context) -> list[dict[str, Any]]:
    scheme, colon, address = args["url"].strip().partition(":")
    dialect = DIALECTS.get(scheme.lower())
    if not (dialect and colon):
        raise CallError("args", "url names no known database; write sqlite:///FILE or postgresql://USER@HOST/DATABASE")
    given = args["query"]
    plain = Statements(sqlite=given, postgresql=given, values=[])
    statements = cast(Statements, given.data) if isinstance(given, ParameterizedText) else plain
    text = statements["sqlite"] if dialect == "sqlite" else statements["postgresql"]
    if "\0" in text:
        raise CallError("args", "a query can't hold a NUL character; remove it")
    if all(token.text == ";" for token in tokens(text)):
        raise CallError("args", "the query is empty; write a statement")
    return await in_stoppable_thread(partial(_run, dialect, Query(address, context.folder, statements)), context)


def _run(dialect: str, query: Query, brake: Brake) -> list[dict[str, Any]]:
    try:
        driver = import_module(f"{__name__}.{dialect}")
    except ImportError as problem:
        if dialect == "sqlite":
            raise
        raise CallError(
            "tool", missing_extra("postgres", f"PostgreSQL needs psycopg ({problem})"), retryable=False
        ) from None
    try:
        rows: list[dict[str, Any]] = driver.run(query, brake).mappings()
    except UnicodeEncodeError:
        raise CallError("args", "the query or one of its values is not valid Unicode") from None
    return rows
