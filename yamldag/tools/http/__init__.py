"""The `http` tool."""

from typing import Any

from yamldag.core.tool import Args, Context
from yamldag.tools.http.connection import open_client
from yamldag.tools.http.exchange import Exchange
from yamldag.tools.http_messages import build_request


async def call(args: Args, context: Context) -> dict[str, Any]:
    request = build_request(args, context)
    client = await context.shared(open_client)
    return await Exchange(args, context).complete(client, request)
