"""The two ways to a server, as the streams that the SDK's client takes."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.json_text import write_json
from yamldag.providers.mcp import Address, Program, Sink, decimals

KEPT_ERROR_BYTES = 64 * 1024
TAIL_CHARACTERS = 1000
CONNECT_SECONDS = 30
WAKE_SECONDS = 0.5
# Every server must ignore the cancellation of a request that it does not know.
NO_OP = b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "none"}}\n'
# The SDK hides HTTP statuses, but posts a request in the context of the task that made it.
STATUSES: ContextVar[list[int]] = ContextVar("statuses")


class Pipes:
    """The SDK's own stdio transport keeps the process to itself, so nothing could end it after the runner's death."""

    def __init__(self, program: Program, is_probe: bool) -> None:
        self._awaits_probe_answer = is_probe
        self._program = program
        self._running: asyncio.Task[int] | None = None
        self._line = bytearray()
        self._errors = b""

    @property
    def has_ended(self) -> bool:
        return bool(self._running and self._running.done())

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        self._inbox, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
        outbox, outgoing = anyio.create_memory_object_stream[SessionMessage]()
        with self._inbox, incoming, outbox, outgoing:
            async with self._program.start(self._on_output, self._on_errors) as (write, self._running):
                self._running.add_done_callback(lambda _: self._inbox.close())
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_pass_on, outgoing, write)
                    tasks.start_soon(self._wake_while_silent, write)
                    yield incoming, outbox
                    tasks.cancel_scope.cancel()

    def last_words(self, mask: Callable[[str], str]) -> str | None:
        """Why the process has ended, with the end of its standard error."""
        if not (self._running and self._running.done()) or self._running.cancelled():
            return None
        if problem := self._running.exception():
            return str(problem)
        tail = mask(self._errors.decode(errors="replace")).strip()[-TAIL_CHARACTERS:]
        return f"it ended with exit {self._running.result()}" + (f": {tail}" if tail else "")

    async def _wake_while_silent(self, write: Sink) -> None:
        """A server on an old Python SDK crashes at the probe for its version, but exits only at its next input."""
        await anyio.sleep(WAKE_SECONDS)
        while self._awaits_probe_answer and not self.has_ended:
            write(NO_OP)
            await anyio.sleep(WAKE_SECONDS)

    def _on_output(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = self._line + end, bytearray()
            # A line that is no message is a stray print, and a closed inbox has nobody left to tell.
            with suppress(ValueError, RecursionError, anyio.ClosedResourceError, anyio.BrokenResourceError):
                self._inbox.send_nowait(SessionMessage(_message(line)))
                self._awaits_probe_answer = False
        self._line += rest
        if len(self._line) > limits.OUTPUT_BYTES:
            raise CallError("output", f"it sent a message of more than {limits.OUTPUT_BYTES // limits.MIB} MiB")

    def _on_errors(self, data: bytes) -> None:
        self._errors += data
        if len(self._errors) > KEPT_ERROR_BYTES:
            # Only whole lines are kept, since half a secret can't be masked.
            self._errors = self._errors[-KEPT_ERROR_BYTES // 2 :].partition(b"\n")[2]


def _message(line: bytearray) -> types.JSONRPCMessage:
    """A reply that the SDK can't read becomes an error, or its call would wait for ever. Raises ValueError."""
    try:
        return types.jsonrpc_message_adapter.validate_json(decimals.from_wire(line.decode()), by_name=False)
    except ValueError:
        match json.loads(line.decode(errors="replace")):
            case {"jsonrpc": _, "id": request, **rest} if "method" not in rest:
                error = types.ErrorData(
                    code=types.PARSE_ERROR, message="it is not valid JSON-RPC, or not valid Unicode"
                )
                return types.JSONRPCError(jsonrpc="2.0", id=request, error=error)
        raise


async def _pass_on(outgoing: AsyncIterator[SessionMessage], write: Sink) -> None:
    async for each in outgoing:
        write(decimals.to_wire(each.message.model_dump_json(by_alias=True, exclude_unset=True)).encode() + b"\n")


class _HttpClient(httpx2.AsyncClient):
    def build_request(self, *args: Any, **options: Any) -> httpx2.Request:
        if (message := options.pop("json", None)) is not None:
            options["content"] = decimals.to_wire(write_json(message)).encode()
            options["headers"] = httpx2.Headers(options.get("headers"))
            options["headers"]["Content-Type"] = "application/json"
        return super().build_request(*args, **options)


@asynccontextmanager
async def over_http(address: Address) -> AsyncIterator[tuple[Any, Any]]:
    """Only connecting is limited here: the node's own timeout limits the wait for an answer."""
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    async with (
        _HttpClient(headers=address.headers, timeout=timeout, event_hooks={"response": [_note_status]}) as http,
        streamable_http_client(
            address.url, http_client=http, max_sse_event_size=limits.OUTPUT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        STATUSES.get([]).append(response.status_code)
