"""An MCP server on the official SDK: on standard input and output, or with a port on loopback HTTP."""

import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.responses import Response

server = MCPServer("shop")


def note(name, line):
    with Path(name).open("a") as file:
        print(line, file=file)


@server.tool()
def order(item: str, count: int = 1) -> dict[str, str | int]:
    note("orders", item)
    return {"item": item, "count": count}


@server.tool(structured_output=False)
def echo(text: str) -> str:
    return text


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


@server.tool(annotations=ToolAnnotations(idempotent_hint=True, read_only_hint=True))
def crash() -> str:
    note("crashes", "once")
    print("dying with", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
    os._exit(7)


@server.tool()
async def hang() -> str:
    note("hanging", os.getpid())
    await anyio.sleep_forever()


def guarded(app):
    """Wants the token, and answers with the status in the file `status` while there is one."""

    async def guard(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", b"Bearer tok-12345-secret") not in scope["headers"]:
            await Response(status_code=401)(scope, receive, send)
        elif scope["type"] == "http" and Path("status").exists():
            await Response(status_code=int(Path("status").read_text()))(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guard


if __name__ == "__main__":
    note("starts", os.getpid())
    if sys.argv[1:]:
        uvicorn.run(guarded(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
    else:
        server.run()
