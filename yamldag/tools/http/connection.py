"""Sends one request, directly or through a proxy."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Any

import aiohttp
import anyio
from yarl import URL

from yamldag import __version__
from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.tool import Context
from yamldag.core.values import Blob
from yamldag.tools.http_messages import Request, parse_url
from yamldag.tools.network import certificate_paths, proxy_for, tls_context

LONGEST_HEADER = 64 * 1024


class Client:
    """A run's connections.

    Only idempotent calls reuse one. A server may close an idle connection just as a request is written to it, and
    nobody can then tell whether the request was read (RFC 9112, 9.5).
    """

    def __init__(self, keep_alive: aiohttp.ClientSession, single_use: aiohttp.ClientSession) -> None:
        self._keep_alive = keep_alive
        self._single_use = single_use
        self._tls_contexts: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
        self._loading_tls = anyio.Lock()

    async def send(self, request: Request, context: Context) -> aiohttp.ClientResponse:
        method, url, headers, body = request
        data: Any = body
        if isinstance(body, Blob):
            data, headers = _streamed(body, context), headers.copy()
            headers["Content-Length"] = str(body.size)
        elif body and len(body) > limits.MIB:
            data = BytesIO(body)  # Sent in chunks, so that other calls can run meanwhile.
        proxy = _proxy(url, context)
        uses_tls = url.scheme == "https" or (proxy and proxy.scheme == "https")
        tls = await self._tls_context(context) if uses_tls else True
        session = self._keep_alive if context.idempotent else self._single_use
        return await session.request(
            method, url, headers=headers, data=data, proxy=proxy, ssl=tls, allow_redirects=False
        )

    async def _tls_context(self, context: Context) -> ssl.SSLContext:
        paths = certificate_paths(context.env, context.folder)
        if paths not in self._tls_contexts:
            async with self._loading_tls:
                if paths not in self._tls_contexts:
                    self._tls_contexts[paths] = await context.in_thread(tls_context, *paths)
                    self._tls_contexts[paths].set_alpn_protocols(["http/1.1"])
        return self._tls_contexts[paths]


def _proxy(url: URL, context: Context) -> URL | None:
    """aiohttp's `trust_env` would ignore the workflow's `env`, and would read ~/.netrc too."""
    proxy = proxy_for(url.scheme, url.raw_host or "", url.port, context.env)
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        parse_url(proxy)
        return URL(proxy)
    except ValueError:
        fix = "write it as http://host:port, or list this host in NO_PROXY"
        raise CallError("tool", f"the proxy variable for {url.scheme} can't be used; {fix}") from None


@asynccontextmanager
async def open_client() -> AsyncIterator[Client]:
    async with _session(force_close=False) as keep_alive, _session(force_close=True) as single_use:
        yield Client(keep_alive, single_use)


def _session(force_close: bool) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=force_close),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"yamldag/{__version__}", "Accept-Encoding": "gzip, deflate"},
        # aiohttp takes a truncated gzip stream for a whole one.
        auto_decompress=False,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
    )
    # Otherwise aiohttp sends a GET, PUT or DELETE again when a connection drops. It has no public switch for that.
    session._retry_connection = False
    return session


async def _streamed(blob: Blob, context: Context) -> AsyncIterator[bytes]:
    chunks = filter(None, blob.chunks())
    while chunk := await context.in_thread(next, chunks, b""):
        yield chunk
