"""The `http` tool."""

import json
import os
import re
import urllib.request
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlencode, urljoin, urlsplit

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from yamldag import __version__
from yamldag.core import limits
from yamldag.core.errors import CallError, Kind
from yamldag.core.statuses import kind_of_status, retry_after
from yamldag.core.tool import Args, Context
from yamldag.core.values import Blob, normalize, to_text, too_large

READS = ("GET", "HEAD", "OPTIONS")
REDIRECTS = (301, 302, 303, 307, 308)
MOST_REDIRECTS = 10
# Any other header may be a credential, whatever it is called.
HARMLESS_HEADERS = frozenset(
    ("accept", "accept-encoding", "accept-language", "cache-control", "idempotency-key", "range", "user-agent")
)
LONGEST_HEADER = 64 * 1024
TAIL_CHARACTERS = 500
# Far more is kept than shown, so that a secret which ends in the tail is whole when it is masked.
TAIL_KEPT_BYTES = 256 * 1024
LONGEST_ERROR_BYTES = 16 * limits.MIB
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
UNSAFE_IN_URL = re.compile(r"%(?![0-9A-Fa-f]{2})|[^A-Za-z0-9%/?:@&=+$,;!*'()\[\]~._-]+")
JSON_TYPE = re.compile(r"[^/]+/(?:.+\+|x-)?json")
TEXT_TYPE = re.compile(
    r"text/.+|.+[/+](?:x-)?(?:xml|yaml|toml|csv|sql|sh|graphql|javascript|ndjson|jsonl|www-form-urlencoded)"
)


class Request(NamedTuple):
    method: str
    url: URL
    headers: CIMultiDict[str]
    body: bytes | Blob | None


async def call(args: Args, context: Context) -> dict[str, Any]:
    request = _request(args, context)
    client = await context.shared(_open_client)
    return await _Exchange(args, context).complete(client, request)


# The request


def _request(args: Args, context: Context) -> Request:
    if not TOKEN.fullmatch(args["method"]):
        raise CallError("args", "the method must be one word, such as GET or POST")
    try:
        url, login = _parse_url(args["url"], _encoded(args.get("query")))
    except ValueError:
        label = _label(args["url"], context)
        raise CallError("args", f"'{label}' is no URL to call; write it as https://host/path") from None
    headers = _headers(args.get("headers"))
    body, content_type = _body(args)
    key = None if context.idempotent else context.key
    for name, value in (("Authorization", login), ("Content-Type", content_type), ("Idempotency-Key", key)):
        if value:
            headers.setdefault(name, value)
    return Request(args["method"], url, headers, body)


def _parse_url(text: str, more_query: str = "") -> tuple[URL, str | None]:
    """The URL with its escapes as they were written, and the Authorization header that its user part stands for."""
    parts = urlsplit(text.strip())
    user, _, host = parts.netloc.rpartition("@")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[\s\\]", host):
        raise ValueError(text)
    parts.hostname.encode("idna")  # Refuses an empty or overlong label, which would otherwise fail in the resolver.
    query = "&".join(filter(None, (parts.query, more_query)))
    target = f"{parts.path}?{query}" if query else parts.path
    target = UNSAFE_IN_URL.sub(lambda found: quote(found[0], errors="surrogateescape"), target)
    url = URL(str(URL(f"{parts.scheme}://{host}")) + target, encoded=True)
    login = unquote_to_bytes(user if ":" in user else f"{user}:")
    return url, f"Basic {b64encode(login).decode()}" if user else None


def _pairs(mapping: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    for name, values in (mapping or {}).items():
        for value in values if isinstance(values, list) else (values,):
            if value is not None:
                yield name, _text(value, f"'{name}'")


def _text(value: Any, what: str) -> str:
    try:
        text = to_text(value)
        text.encode()
    except ValueError as error:
        cause = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise CallError("args", f"can't send {what}: {cause}") from None
    return text


def _encoded(mapping: Mapping[str, Any] | None) -> str:
    return urlencode(list(_pairs(mapping)), quote_via=quote, errors="surrogatepass") if mapping else ""


def _headers(given: Mapping[str, Any] | None) -> CIMultiDict[str]:
    headers = CIMultiDict(_pairs(given))
    for name, value in headers.items():
        if not TOKEN.fullmatch(name):
            raise CallError("args", f"{name!r} is no header name; use letters, digits and -, with no line break")
        if CONTROL_CHARACTER.search(value):
            fix = "if it only ends in one, add | trim"
            raise CallError("args", f"the header '{name}' holds a line break or another control character; {fix}")
    return headers


def _body(args: Args) -> tuple[bytes | Blob | None, str | None]:
    if "json" in args:
        try:
            text = json.dumps(args["json"], ensure_ascii=False)
        except TypeError:
            raise CallError("args", "json can't hold bytes; send them as body") from None
        return text.encode(errors="backslashreplace"), "application/json"
    if args.get("form") is not None:
        return _encoded(args["form"]).encode(), "application/x-www-form-urlencoded"
    if (body := args.get("body")) is None:
        return None, None
    is_text = body.is_text if isinstance(body, Blob) else not isinstance(body, bytes)
    data = body if isinstance(body, bytes | Blob) else _text(body, "the body").encode()
    return data, "text/plain; charset=utf-8" if is_text else "application/octet-stream"


def _label(url: str, context: Context) -> str:
    """The URL without its user part and query. It is masked first, since a part of a secret URL would pass."""
    before_query = re.split("[?#]", context.mask(url).strip())[0]
    return re.sub("^([^/]*//)?[^/]*@", r"\1", before_query)


# The connection


class _Client:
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
            _parse_url(proxy)
        except ValueError:
            fix = "write it as http://host:port, or list this host in NO_PROXY"
            raise CallError("tool", f"the proxy variable for {url.scheme} can't be used; {fix}") from None
        return proxy


@asynccontextmanager
async def _open_client() -> AsyncIterator[_Client]:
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
        yield _Client(session)


async def _streamed(blob: Blob, context: Context) -> AsyncIterator[bytes]:
    chunks = filter(None, blob.chunks())
    while chunk := await context.in_thread(next, chunks, b""):
        yield chunk


class _Exchange:
    """One call: its request, any redirects, and what a failure on the way means."""

    def __init__(self, args: Args, context: Context) -> None:
        self._args = args
        self._context = context
        self._redirected = False

    async def complete(self, client: _Client, request: Request) -> dict[str, Any]:
        try:
            for _ in range(MOST_REDIRECTS + 1):
                async with await client.send(request, self._context) as response:
                    if response.status in (self._args.get("expect") or range(200, 300)):
                        return await self._output(response)
                    if response.status not in REDIRECTS or "Location" not in response.headers:
                        raise await self._unexpected(response)
                    self._redirected = True
                    request = self._follow(request, response)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise self._broken(error) from None
        raise self._error("tool", f"was redirected more than {MOST_REDIRECTS} times", code=response.status)

    def _follow(self, request: Request, response: aiohttp.ClientResponse) -> Request:
        method, _, headers, body = request
        status = response.status
        try:
            url, _ = _parse_url(urljoin(str(request.url), response.headers["Location"]))
        except ValueError:
            raise self._error("tool", "was redirected to something that is no http URL", code=status) from None
        if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
            method, body = "GET", None
            headers = CIMultiDict(pair for pair in headers.items() if not pair[0].lower().startswith("content-"))
        if (url.scheme, url.host, url.port) != (request.url.scheme, request.url.host, request.url.port):
            if body is not None:
                cause = f"was redirected to {url.origin()}, and a body is not sent on to another host"
                raise self._error("tool", f"{cause}; if you trust it, put the new address in url", code=status)
            headers = CIMultiDict(pair for pair in headers.items() if pair[0].lower() in HARMLESS_HEADERS)
        return Request(method, url, headers, body)

    async def _output(self, response: aiohttp.ClientResponse) -> dict[str, Any]:
        data = await _read(response)
        reading = (data, response.content_type if "Content-Type" in response.headers else None, response.charset)
        try:
            body = await self._context.in_thread(_value, *reading) if len(data) > limits.MIB else _value(*reading)
        except (ValueError, LookupError, RecursionError) as error:
            cause = f"answered {response.status} with a body that is not valid {response.content_type} ({error})"
            raise self._error("output", cause + self._tail(data), code=response.status, maybe_done=True) from None
        headers = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
        return {"status": response.status, "headers": headers, "body": body}

    async def _unexpected(self, response: aiohttp.ClientResponse) -> CallError:
        status, expected = response.status, self._args.get("expect")
        cause = f"answered {status} {response.reason or ''}".rstrip()
        if expected:
            cause += f", not {' or '.join(map(str, expected))}"
        return self._error(
            kind_of_status(status),
            cause + self._tail(await _read_end(response)),
            code=status,
            maybe_done=status < 300 or (status >= 500 and status != 503) or (status in REDIRECTS and self._writes),
            retry_after=retry_after(response.headers.get("Retry-After", "")),
        )

    def _broken(self, error: Exception) -> CallError:
        """aiohttp's own messages are left out, because they quote the URL."""
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = getattr(error.certificate_error, "verify_message", "not valid")
            fix = "to trust a private authority, set SSL_CERT_FILE"
            return self._error("tool", f"met a TLS certificate that failed its check ({cause}); {fix}")
        if isinstance(error, aiohttp.ClientSSLError):
            return self._error("tool", "could not set up TLS; check that the server speaks https on that port")
        if isinstance(error, aiohttp.ClientConnectorError):
            whom = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or "no route"
            return self._error("transient", f"could not connect{whom}: {cause.lower()}")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            status = error.status
            return self._error(kind_of_status(status), f"was refused by the proxy with {status}", code=status)
        if isinstance(error, aiohttp.InvalidURL):
            return self._error("args", "has a host name that is not valid")
        if isinstance(error, aiohttp.ClientConnectionError | OSError):
            return self._error("transient", "got no answer: the connection was closed", maybe_done=True)
        return self._error("transient", "got an answer that was broken or cut short", maybe_done=True)

    @property
    def _writes(self) -> bool:
        return self._args["method"] not in READS or not self._context.idempotent

    def _error(self, kind: Kind, cause: str, *, maybe_done: bool = False, **facts: Any) -> CallError:
        # A server may redirect a write because it has carried it out.
        maybe_done = maybe_done or (self._redirected and self._writes)
        message = f"{self._args['method']} {_label(self._args['url'], self._context)} {cause}"
        return CallError(
            kind, message, maybe_done=maybe_done, retryable=None if kind == "transient" else False, **facts
        )

    def _tail(self, data: bytes) -> str:
        text = self._context.mask(data[-TAIL_KEPT_BYTES:].decode(errors="replace")).strip()
        # An error page often quotes the path, which for a secret URL is the secret part.
        path = urlsplit(self._args["url"].strip()).path
        if len(path) > 1 and path not in self._context.mask(self._args["url"]):
            text = text.replace(path, "***")
        if len(text) > TAIL_CHARACTERS:
            text = "..." + text[-TAIL_CHARACTERS:]
        return f": {text}" if text else ""


# The answer


async def _read(response: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if max(size, response.content_length or 0) > limits.OUTPUT_BYTES:
            raise too_large()
        chunks.append(chunk)
    return b"".join(chunks)


async def _read_end(response: aiohttp.ClientResponse) -> bytes:
    """The end of an error's body. One that breaks off gives nothing, since it might stop in the middle of a secret."""
    end, size = bytearray(), 0
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        while size <= LONGEST_ERROR_BYTES:
            if not (chunk := await response.content.readany()):
                return bytes(end)
            size += len(chunk)
            end += chunk
            del end[:-TAIL_KEPT_BYTES]
    return b""


def _value(data: bytes, content_type: str | None, charset: str | None) -> Any:
    if content_type is None:
        return data or ""
    if JSON_TYPE.fullmatch(content_type):
        text = data.decode(charset or "utf-8").removeprefix("\ufeff")
        return normalize(json.loads(text)) if text.strip() else None
    if TEXT_TYPE.fullmatch(content_type):
        return data.decode(charset or "utf-8", errors="replace").removeprefix("\ufeff")
    return data
