"""The client side of MCP. This file does without the SDK, which is an extra and slow to import."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cache
from importlib import import_module
from typing import NamedTuple

from yamldag.core.errors import missing_extra

Sink = Callable[[bytes], None]


class Program(NamedTuple):
    """A server that is started for the run."""

    # From sinks for its output and its errors, to its input and a task that ends with it.
    start: Callable[[Sink, Sink], AbstractAsyncContextManager[tuple[Sink, asyncio.Task[int]]]]


class Address(NamedTuple):
    """A server that speaks streamable HTTP."""

    url: str
    headers: Mapping[str, str]


@cache
def missing_sdk() -> str | None:
    """Import the SDK, or say how to get it."""
    try:
        import_module("mcp.client.client")
    except ImportError as problem:
        return missing_extra("mcp", f"MCP needs its SDK ({problem})")
    return None
