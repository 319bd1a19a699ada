"""Calls `SERVER.TOOL`, a tool of an MCP server."""

import os
import re
from functools import partial
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.json_text import read_json, write_json
from yamldag.core.tool import Args, Context
from yamldag.core.values import to_text
from yamldag.providers.mcp import HttpEndpoint, StdioEndpoint, missing_sdk
from yamldag.tools.processes import Command
from yamldag.tools.processes.local import stdio_server

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[\t -~]*")


async def call(args: Args, context: Context) -> Any:
    if problem := await context.in_thread(missing_sdk):
        raise CallError("tool", problem, retryable=False)
    from yamldag.providers.mcp.client import connections

    server, arguments = args["server"], _as_json(args["arguments"])
    try:
        endpoint = _address(args) if "url" in args else _program(args, context)
    except ValueError as error:
        raise CallError("args", f"the settings of the MCP server {server} in yamldag.yaml: {error}") from None
    connection = (await context.shared(connections)).get(context.folder, server, endpoint, context.mask)
    return await connection.call(args["tool"], arguments)


def _as_json(arguments: Args) -> Args:
    try:
        plain: Args = read_json(write_json(arguments).encode(), check=False)
    except (TypeError, ValueError):
        raise CallError("args", "an MCP tool takes JSON values; an argument holds bytes or invalid Unicode") from None
    return plain


def _program(args: Args, context: Context) -> StdioEndpoint:
    folder = context.folder / os.path.expanduser(args.get("cwd", ""))
    command = Command(list(map(to_text, args["command"])), folder, context.env)
    return StdioEndpoint(partial(stdio_server, command))


def _address(args: Args) -> HttpEndpoint:
    url = args["url"].strip()
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("url must start with http:// or https://")
    headers = {name: to_text(value).strip(" \t") for name, value in args.get("headers", {}).items()}
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
            raise ValueError(f"the header {name!r} holds a line break, or another character not allowed in a header")
    return HttpEndpoint(url, headers)
