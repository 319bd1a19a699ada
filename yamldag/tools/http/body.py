"""Reading an answer's body within the limits, and the value that it stands for."""

import json
import re
from contextlib import suppress
from typing import Any

import aiohttp

from yamldag.core import limits
from yamldag.core.values import normalize, too_large

# Far more is kept than shown, so that a secret which ends in the tail is whole when it is masked.
TAIL_KEPT_BYTES = 256 * 1024
LONGEST_ERROR_BYTES = 16 * limits.MIB
JSON_TYPE = re.compile(r"[^/]+/(?:.+\+|x-)?json")
TEXT_TYPE = re.compile(
    r"text/.+|.+[/+](?:x-)?(?:xml|yaml|toml|csv|sql|sh|graphql|javascript|ndjson|jsonl|www-form-urlencoded)"
)


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if max(size, response.content_length or 0) > limits.OUTPUT_BYTES:
            raise too_large()
        chunks.append(chunk)
    return b"".join(chunks)


async def read_end(response: aiohttp.ClientResponse) -> bytes:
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


def value_of(data: bytes, content_type: str | None, charset: str | None) -> Any:
    if content_type is None:
        return data or ""
    if JSON_TYPE.fullmatch(content_type):
        text = data.decode(charset or "utf-8").removeprefix("\ufeff")
        return normalize(json.loads(text)) if text.strip() else None
    if TEXT_TYPE.fullmatch(content_type):
        return data.decode(charset or "utf-8", errors="replace").removeprefix("\ufeff")
    return data
