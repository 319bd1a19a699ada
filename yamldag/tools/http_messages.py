"""Builds the `http` tool's request from its arguments, and reads and decodes the response's body."""

import gzip
import re
import zlib
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlencode, urlsplit

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.json_text import read_json, write_json
from yamldag.core.tool import Args, Context
from yamldag.core.values import Blob, normalize, to_text, too_large

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
UNSAFE_IN_URL = re.compile(r"%(?![0-9A-Fa-f]{2})|[^A-Za-z0-9%/?:@&=+$,;!*'()\[\]~._-]+")
MAX_ERROR_BYTES = 16 * limits.MIB
# More compressed data than this is unpacked in a thread.
INLINE_COMPRESSED_BYTES = 16 * 1024
JSON_TYPE = re.compile(r"[^/]+/(?:.+\+|x-)?json")
TEXT_TYPE = re.compile(
    r"text/.+|.+[/+](?:x-)?(?:xml|yaml|toml|csv|sql|sh|graphql|javascript|ndjson|jsonl|www-form-urlencoded)"
)


class HttpRequest(NamedTuple):
    method: str
    url: URL
    headers: CIMultiDict[str]
    body: bytes | Blob | None


def build_request(args: Args, context: Context) -> HttpRequest:
    if not TOKEN.fullmatch(args["method"]):
        raise CallError("args", "the method must be one word, such as GET or POST")
    try:
        url, login = parse_url(args["url"], _encoded(args.get("query")))
    except ValueError:
        label = url_label(args["url"], context)
        raise CallError("args", f"'{label}' is not a valid URL; write it as https://host/path") from None
    headers = _headers(args.get("headers"))
    body, content_type = _body(args)
    key = None if context.idempotent else context.key
    for name, value in (("Authorization", login), ("Content-Type", content_type), ("Idempotency-Key", key)):
        if value:
            headers.setdefault(name, value)
    _add_trace_context(headers, context.env)
    return HttpRequest(args["method"], url, headers, body)


def _add_trace_context(headers: CIMultiDict[str], env: Mapping[str, str]) -> None:
    parent, state = env.get("TRACEPARENT", ""), env.get("TRACESTATE", "")
    if TRACEPARENT.fullmatch(parent) and "traceparent" not in headers:
        headers["traceparent"] = parent
        if state and state.isascii() and state.isprintable():
            headers.setdefault("tracestate", state)


def parse_url(text: str, more_query: str = "") -> tuple[URL, str | None]:
    """Returns the URL with its escapes unchanged, and the Authorization header for its user and password."""
    parts = urlsplit(text.strip())
    user, _, host = parts.netloc.rpartition("@")
    origin = _origin(parts.scheme, host)
    query = "&".join(filter(None, (parts.query, more_query)))
    target = (parts.path or "/") + (f"?{query}" if query else "")
    target = UNSAFE_IN_URL.sub(lambda found: quote(found[0], errors="surrogateescape"), target)
    login = unquote_to_bytes(user if ":" in user else f"{user}:") if user else None
    return URL(origin + target, encoded=True), f"Basic {b64encode(login).decode()}" if login else None


@lru_cache(256)
def _origin(scheme: str, host: str) -> str:
    parts = urlsplit(f"//{host}")
    if scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[\s\\]", host):
        raise ValueError(host)
    parts.hostname.encode("idna")  # Refuses an empty or overlong label, which would otherwise fail in the resolver.
    return str(URL(f"{scheme}://{host}"))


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
            raise CallError(
                "args", f"{name!r} is not a valid header name; use letters, digits and -, with no line break"
            )
        if CONTROL_CHARACTER.search(value):
            fix = "if it only ends in one, add | trim"
            raise CallError("args", f"the header '{name}' holds a line break or another control character; {fix}")
    return headers


def _body(args: Args) -> tuple[bytes | Blob | None, str | None]:
    if "json" in args:
        try:
            text = write_json(args["json"])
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


def url_label(url: str, context: Context) -> str:
    """Returns the URL without credentials and query. Masking comes first, as it would miss part of a secret URL."""
    before_query = re.split("[?#]", context.mask(url).strip())[0]
    return re.sub("^([^/]*//)?[^/]*@", r"\1", before_query)


async def read_body(response: aiohttp.ClientResponse, context: Context, limit: int) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if max(size, response.content_length or 0) > limit:
            raise too_large()
        chunks.append(chunk)
    data = b"".join(chunks)
    if not (data and "Content-Encoding" in response.headers):
        return data
    codings = ",".join(response.headers.getall("Content-Encoding"))
    if size > INLINE_COMPRESSED_BYTES:
        return await context.in_thread(_decompress, data, codings, limit)
    return _decompress(data, codings, limit)


async def read_error_body(response: aiohttp.ClientResponse, context: Context) -> bytes:
    """Returns an error's body, or nothing if it is incomplete, since it might stop in the middle of a secret."""
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, CallError):
        return await read_body(response, context, MAX_ERROR_BYTES)
    return b""


def _decompress(data: bytes, codings: str, limit: int) -> bytes:
    for coding in reversed(codings.lower().replace(",", " ").split()):
        if coding in ("br", "zstd", "compress"):
            raise CallError("output", f"the body is compressed with {coding}; accept only gzip and deflate in headers")
        try:
            if coding in ("gzip", "x-gzip"):
                data = gzip.GzipFile(fileobj=BytesIO(data)).read(limit + 1)
            elif coding == "deflate":
                data = _inflate(data, limit)
        except (EOFError, OSError, zlib.error):
            raise aiohttp.ClientPayloadError from None
        if len(data) > limit:
            raise too_large()
    return data


def _inflate(data: bytes, limit: int) -> bytes:
    # Some servers leave out the zlib header (RFC 9110, 8.4.1.2).
    has_header = int.from_bytes(data[:1]) & 0xF == zlib.DEFLATED
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    result = stream.decompress(data, limit + 1)
    if not stream.eof and len(result) <= limit:
        raise EOFError
    return result


def decode_body(data: bytes, content_type: str | None, charset: str | None, encoding: str | None) -> Any:
    """Decodes a body by the user's `encoding`, or else the server's `charset`. Raises ValueError for invalid JSON."""
    if encoding == "binary":
        return data
    if JSON_TYPE.fullmatch(content_type or ""):
        # JSON is UTF-8, whatever charset it is labelled with (RFC 8259, 11).
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
        return normalize(read_json(text, check=False)) if text.strip() else None
    if encoding or TEXT_TYPE.fullmatch(content_type or ""):
        with suppress(ValueError, LookupError):
            return data.decode(encoding or charset or "utf-8").removeprefix("\ufeff")
    return data if data or content_type else ""
