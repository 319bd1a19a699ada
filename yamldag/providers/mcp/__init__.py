"""The client side of MCP. This file does not import the SDK, which is optional and slow to import."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cache
from importlib import import_module
from typing import NamedTuple

from yamldag.core.errors import missing_extra

Sink = Callable[[bytes], None]


class StdioEndpoint(NamedTuple):
    """A server that is started for the run."""

    # Takes sinks for standard output and error, and a callback for its exit. Yields a writer for standard input.
    start: Callable[[Sink, Sink, Callable[[int | Exception], None]], AbstractAsyncContextManager[Sink]]


class HttpEndpoint(NamedTuple):
    """A server that speaks streamable HTTP."""

    url: str
    headers: Mapping[str, str]


@cache
def missing_sdk() -> str | None:
    """Imports the SDK. Returns how to install it if that fails."""
    try:
        import_module("mcp.client.client")
    except ImportError as problem:
        return missing_extra("mcp", f"MCP needs its SDK ({problem})")
    return None
