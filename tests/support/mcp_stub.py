"""A server like `mcp_shop.py` without the SDK, which takes a second to import. It uses stdio."""

import json
import os
import sys

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}


def note(name, line):
    with open(name, "a") as file:
        print(line, file=file)


def call(name, arguments):
    if name == "order":
        note("orders", arguments["item"])
        return {"content": [], "structuredContent": {"count": 1, **arguments}}
    if name == "hang":
        note("hanging", os.getpid())
        return None
    if name == "crash":
        note("crashes", "once")
        print("dying with", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
        os._exit(7)
    text = arguments["text"] if name == "echo" else os.environ.get(arguments["name"], "unset")
    print("answering", text, file=sys.stderr, flush=True)
    return {"content": [{"type": "text", "text": text}]}


def reply_to(request):
    match request:
        case {"method": "initialize"}:
            return {"result": HELLO}
        case {"method": "tools/call", "params": params}:
            result = call(params["name"], params.get("arguments", {}))
            return result and {"result": result}
    return {"error": {"code": -32601, "message": "no such method"}}


if __name__ == "__main__":
    note("starts", os.getpid())
    for message in map(json.loads, sys.stdin):
        if "id" in message and (reply := reply_to(message)):
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
