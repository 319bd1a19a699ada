"""Reads a response's body within the limits, decompresses it and decodes it."""

import gzip
import re
import zlib
from contextlib import suppress
from io import BytesIO
from typing import Any

import aiohttp

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.json_text import read_json
from yamldag.core.tool import Context
from yamldag.core.values import normalize, too_large

LONGEST_ERROR_BYTES = 16 * limits.MIB
# More compressed data than this is unpacked in a thread.
INLINE_COMPRESSED_BYTES = 16 * 1024
JSON_TYPE = re.compile(r"[^/]+/(?:.+\+|x-)?json")
TEXT_TYPE = re.compile(
    r"text/.+|.+[/+](?:x-)?(?:xml|yaml|toml|csv|sql|sh|graphql|javascript|ndjson|jsonl|www-form-urlencoded)"
)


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
    """Gives nothing for a body that is incomplete, since it might stop in the middle of a secret."""
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, CallError):
        return await read_body(response, context, LONGEST_ERROR_BYTES)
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
    """`charset` is the server's and `encoding` the user's. Raises ValueError for JSON that is not valid."""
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
