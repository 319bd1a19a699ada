"""Sending one request, directly or through a proxy."""

import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Any

import aiohttp
from yarl import URL

from yamldag import __version__
from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.tool import Context
from yamldag.core.values import Blob
from yamldag.tools.http.request import Request, parse_url

LONGEST_HEADER = 64 * 1024


class Client:
    """A run's connections. Proxy variables are read here: aiohttp would read ~/.netrc too, in a thread each time."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._proxies = urllib.request.getproxies_environment()

    async def send(self, request: Request, context: Context) -> aiohttp.ClientResponse:
        method, url, headers, body = request
        data: Any = body
        if isinstance(body, Blob):
            data, headers = _streamed(body, context), headers.copy()
            headers["Content-Length"] = str(body.size)
        elif body and len(body) > limits.MIB:
            data = BytesIO(body)  # Sent piece by piece, so other calls go on meanwhile.
        proxy = self._proxy(url)
        return await self._session.request(method, url, headers=headers, data=data, proxy=proxy, allow_redirects=False)

    def _proxy(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):  # type: ignore[attr-defined]
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        try:
            parse_url(proxy)
        except ValueError:
            fix = "write it as http://host:port, or list this host in NO_PROXY"
            raise CallError("tool", f"the proxy variable for {url.scheme} can't be used; {fix}") from None
        return proxy


@asynccontextmanager
async def open_client() -> AsyncIterator[Client]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"yamldag/{__version__}"},
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
    ) as session:
        # Otherwise aiohttp sends a GET, PUT or DELETE again when a connection drops. It has no public switch for that.
        session._retry_connection = False
        yield Client(session)


async def _streamed(blob: Blob, context: Context) -> AsyncIterator[bytes]:
    chunks = filter(None, blob.chunks())
    while chunk := await context.in_thread(next, chunks, b""):
        yield chunk
