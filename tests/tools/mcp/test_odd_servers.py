"""MCP servers that take a call and then answer badly. It may have acted, so it is in doubt and is not repeated."""

import json
import sys

import pytest
from support.http_server import Answer, HttpServer

from yamldag.core import limits

ORDER = "nodes: {a: {tool: shop.order, args: {price: 19.90}, timeout: 15s, retry: {times: 1, delay: 0}}}"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "shop", "version": "1"}}
UNKNOWN = {"code": -32601, "message": "no such method"}
EVENTS = {"Content-Type": "text/event-stream", "Connection": "close"}
PROGRAM = f"""
import json, sys
for message in map(json.loads, sys.stdin):
    if message["method"] == "tools/call":
        print('{{"jsonrpc": "2.0", "id": %s, "result": %s}}' % (json.dumps(message["id"]), sys.argv[1]), flush=True)
    elif "id" in message:
        reply = {{"result": {HELLO}}} if message["method"] == "initialize" else {{"error": {UNKNOWN}}}
        print(json.dumps({{"jsonrpc": "2.0", "id": message["id"], **reply}}), flush=True)
"""


def order(project, **server):
    project.write("yamldag.yaml", json.dumps({"mcp": {"shop": server}}))
    return project.run(ORDER).nodes["a"]


def order_over_http(project, answer_call):
    def respond(request):
        message = request.json
        if message["method"] == "tools/call":
            return answer_call(server)
        reply = {"result": HELLO} if message["method"] == "initialize" else {"error": UNKNOWN}
        body = {"jsonrpc": "2.0", "id": message.get("id"), **reply}
        return Answer(200, body, {"Connection": "close"}) if "id" in message else Answer(202, b"", EVENTS)

    with HttpServer({"POST /mcp": respond}) as server:
        return order(project, url=f"{server.url}/mcp")


def test_a_server_that_dies_in_the_middle_of_a_resumable_answer(project):
    def die(server):
        server.__exit__()
        return Answer(200, b"id: 1\nretry: 1\ndata:\n\n", EVENTS)

    node = order_over_http(project, die)
    assert (node.error["kind"], node.error["in_doubt"], node.attempts) == ("transient", True, 1)


@pytest.mark.parametrize(
    "answer",
    [Answer(202), Answer(200, "done"), Answer(200, b"data: " + b"x" * 200_000 + b"\n\n", EVENTS)],
    ids=["accepted", "plain text", "too large"],
)
def test_an_answer_that_is_no_result(project, monkeypatch, answer):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 100_000)
    node = order_over_http(project, lambda server: answer)
    assert (node.error["kind"], node.error["in_doubt"], node.attempts) == ("output", True, 1)


def test_decimals_keep_their_digits_on_the_way_to_a_server_and_back(project):
    amount = "12345678901234567.10"
    workflow = f"nodes: {{a: {{tool: shop.order, args: {{n: {amount}}}}}, b: {{run: echo $<a.output.n>}}}}"
    program = PROGRAM.replace(
        "map(json.loads, sys.stdin)", "(print(line, file=seen) or json.loads(line) for line in sys.stdin)"
    )
    project.write("shop.py", f"seen = open('seen', 'a', buffering=1){program}")
    result = f'{{"content": [], "structuredContent": {{"n": {amount}}}}}'
    project.write("yamldag.yaml", json.dumps({"mcp": {"shop": {"command": [sys.executable, "shop.py", result]}}}))
    assert project.run(workflow).nodes["b"].output == amount
    assert f'"arguments":{{"n":{amount}}}' in "".join(project.lines("seen"))


def test_decimals_keep_their_digits_in_a_request_over_http(project):
    bodies = []
    order_over_http(project, lambda server: bodies.append(server.requests[-1].body) or Answer(400))
    assert b'"arguments": {"price": 19.90}' in bodies[0]


@pytest.mark.parametrize("result", ["null", r'{"content": [{"type": "text", "text": "half an emoji: \ud83d"}]}'])
def test_a_reply_that_cannot_be_read_is_not_waited_for(project, result):
    node = order(project, command=[sys.executable, str(project.write("shop.py", PROGRAM)), result])
    assert (node.error["kind"], node.error["in_doubt"], node.attempts) == ("output", True, 1)
