"""5,000 loopback GETs share connections, at half of bare aiohttp's rate or more"""

import asyncio
import multiprocessing
import os
import socket
from contextlib import contextmanager
from unittest.mock import patch

import aiohttp
from aiohttp import web
from measure import median_seconds, row, scratch_folder

import yamldag

REQUESTS, AT_ONCE = 5_000, 50


def serve(listener):
    async def answer(request):
        client_port = request.transport.get_extra_info("peername")[1]
        return web.json_response({"number": int(request.match_info["number"]), "port": client_port})

    app = web.Application()
    app.router.add_get("/{number}", answer)
    web.run_app(app, sock=listener, print=None, access_log=None)


@contextmanager
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=serve, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


async def with_aiohttp(url):
    bodies, numbers = [None] * REQUESTS, iter(range(REQUESTS))

    async def work(session):
        for number in numbers:
            async with session.get(f"{url}/{number}") as response:
                bodies[number] = await response.json()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(AT_ONCE)))
    return bodies


def with_yamldag(url):
    node = {"tool": "http", "foreach": f"$<range({REQUESTS})>", "args": {"url": f"{url}/$<item>"}}
    report = yamldag.load({"concurrency": AT_ONCE, "nodes": {"get": node}}).run()
    return [answer["body"] for answer in report.nodes["get"].output]


def rate(label, fetch):
    connections = []

    def checked():
        bodies = fetch()
        assert [body["number"] for body in bodies] == list(range(REQUESTS))
        connections.append(len({body["port"] for body in bodies}))

    per_second = REQUESTS / median_seconds(checked, repeats=3)
    assert max(connections) <= AT_ONCE
    row(label, f"{per_second:,.0f} a second", f"{max(connections)} connections")
    return per_second


def main():
    with scratch_folder(), server() as url, patch.dict(os.environ, no_proxy="127.0.0.1"):
        bare = rate("bare aiohttp", lambda: asyncio.run(with_aiohttp(url)))
        ours = rate("yamldag", lambda: with_yamldag(url))
        row("share of bare aiohttp's rate", f"{ours / bare:.0%}")
