"""A run's connections to MCP servers, over stdio or HTTP. Each opens at its first call, and reopens if lost."""

# A connection outlives the call that opens it, and anyio can start no task outside a task group.
import asyncio
import base64
import json
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage

from yamldag.core import limits
from yamldag.core.diagnostics import suggest
from yamldag.core.errors import CallError
from yamldag.core.json_text import write_json
from yamldag.providers.mcp import HttpEndpoint, Sink, StdioEndpoint, decimals

KEPT_ERROR_BYTES = 64 * 1024
TAIL_CHARACTERS = 1000
CONNECT_SECONDS = 30
PING_SECONDS = 0.5
# Every server must ignore the cancellation of a request that it does not know.
NO_OP = b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "none"}}\n'
# The SDK hides HTTP statuses, but posts a request in the context of the task that made it.
STATUSES: ContextVar[list[int]] = ContextVar("statuses")
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
NOT_PROCESSED = (408, 429, 503)
# The SDK generates these itself when a server accepts a call but returns no result.
NO_RESULT = (types.INVALID_REQUEST, types.CONNECTION_CLOSED)
HANDSHAKE_SECONDS = 120
CLOSE_SECONDS = 5
LISTING_SECONDS = 10
_Mask = Callable[[str], str]
Media = types.ImageContent | types.AudioContent

# With no handler at all, Python would print the SDK's warnings, unmasked, on standard error.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class _StdioTransport:
    """The stdio transport. The SDK's own hides the process, so nothing could kill it if yamldag died."""

    def __init__(self, program: StdioEndpoint, is_probe: bool) -> None:
        self._awaits_probe_answer = is_probe
        self._program = program
        # The exit status, or the error that stopped the process.
        self._exit: int | Exception | None = None
        self._line = bytearray()
        self._errors = b""

    @property
    def has_ended(self) -> bool:
        return self._exit is not None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        self._inbox, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
        outbox, outgoing = anyio.create_memory_object_stream[SessionMessage]()
        with self._inbox, incoming, outbox, outgoing:
            async with (
                self._program.start(self._on_output, self._on_errors, self._on_exit) as write,
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(_forward, outgoing, write)
                tasks.start_soon(self._ping_until_answered, write)
                yield incoming, outbox
                tasks.cancel_scope.cancel()

    def describe_exit(self, mask: Callable[[str], str]) -> str | None:
        """Returns why the process ended, with the end of its standard error."""
        if not isinstance(self._exit, int):
            return str(self._exit) if self._exit else None
        tail = mask(self._errors.decode(errors="replace")).strip()[-TAIL_CHARACTERS:]
        return f"it ended with exit {self._exit}" + (f": {tail}" if tail else "")

    async def _ping_until_answered(self, write: Sink) -> None:
        """Sends no-ops, since a server on an old Python SDK crashes at the version probe but exits only on input."""
        await anyio.sleep(PING_SECONDS)
        while self._awaits_probe_answer and not self.has_ended:
            write(NO_OP)
            await anyio.sleep(PING_SECONDS)

    def _on_exit(self, outcome: int | Exception) -> None:
        self._exit = outcome
        self._inbox.close()

    def _on_output(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = self._line + end, bytearray()
            # Ignore stray prints, and messages that arrive after the session has closed.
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
    """Parses a message. An unreadable reply becomes an error, or its call would wait forever. Raises ValueError."""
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


async def _forward(outgoing: AsyncIterator[SessionMessage], write: Sink) -> None:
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
async def _http_transport(address: HttpEndpoint) -> AsyncIterator[tuple[Any, Any]]:
    """The HTTP transport. Only connecting has a timeout here; the node's timeout covers the rest."""
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    async with (
        _HttpClient(headers=address.headers, timeout=timeout, event_hooks={"response": [_record_status]}) as http,
        streamable_http_client(
            address.url, http_client=http, max_sse_event_size=limits.OUTPUT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _record_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        STATUSES.get([]).append(response.status_code)


def _connect_error(server: str, cause: str, status: int | None) -> CallError:
    if status and status not in NOT_PROCESSED and status < 500:
        message = f"the MCP server {server} answered {status}; check its url and headers in yamldag.yaml"
        return CallError("tool", message, code=status)
    cause = f"it answered {status}" if status else cause
    return CallError("transient", f"can't connect to the MCP server {server}: {cause}", code=status)


def _call_error(server: str, error: Exception, cause: str, statuses: list[int]) -> CallError:
    status, was_accepted = _error_status(statuses), any(each < 300 for each in statuses)
    # The SDK reconnects to resume a broken answer, so a connection error may follow an accepted call.
    if isinstance(error, SessionNotFoundError) or (isinstance(error.__cause__, NEVER_SENT) and not was_accepted):
        return _connect_error(server, cause, None)
    if status and (status in NOT_PROCESSED or status >= 500):
        message = f"the MCP server {server} answered {status}: {cause}"
        return CallError("transient", message, code=status, maybe_done=status not in NOT_PROCESSED)
    if _is_disconnection(error):
        return CallError("transient", f"lost the connection to the MCP server {server}: {cause}", maybe_done=True)
    if (
        isinstance(error, MCPError)
        and error.code != types.PARSE_ERROR
        and not (was_accepted and error.code in NO_RESULT)
    ):
        return CallError("tool", f"the MCP server {server} refused the call: {cause}", code=status)
    return CallError("output", f"the answer of the MCP server {server} can't be read: {cause}")


def _is_disconnection(error: Exception) -> bool:
    return isinstance(error, ConnectionClosedError | SessionNotFoundError)


def _error_status(statuses: list[int]) -> int | None:
    return statuses[-1] if statuses and statuses[-1] >= 400 else None


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return str(error) or type(error).__name__


class _McpConnection:
    """One connection. It has its own task, since the SDK's contexts must exit in the task that entered them."""

    def __init__(self, server: str, endpoint: StdioEndpoint | HttpEndpoint, mask: _Mask) -> None:
        self._server = server
        self._mask = mask
        self._way = endpoint
        self._stdio: _StdioTransport | None = None
        self._client: Client | CallError | None = None
        self._opened = anyio.Event()
        self._lost = False
        self._closing = anyio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + HANDSHAKE_SECONDS)
        self._task = asyncio.create_task(self._run())

    @property
    def is_usable(self) -> bool:
        has_exited = self._opened.is_set() and self._stdio and self._stdio.has_ended
        return not (self._lost or self._task.done() or has_exited)

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        """Calls a tool and returns the node's output. Raises CallError."""
        await self._opened.wait()
        client = self._client
        assert client is not None
        if isinstance(client, CallError):
            # Each waiting call gets an error of its own.
            raise CallError(client.kind, client.message, code=client.code)
        try:
            return _output(await self._request(client, tool, arguments))
        except CallError as failure:
            if failure.kind == "tool" and (names := await _tool_names(client)) and tool not in names:
                message = f"the MCP server {self._server} has no tool '{tool}'; {suggest(tool, names, 'tools')}"
                raise CallError("tool", message, retryable=False) from None
            raise

    async def close(self) -> None:
        self._closing.set()
        self._scope.deadline = anyio.current_time() + (CLOSE_SECONDS if self._opened.is_set() else 0)
        await self._task

    async def _request(self, client: Client, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        statuses: list[int] = []
        token = STATUSES.set(statuses)
        try:
            return await client.call_tool(tool, decimals.to_sdk(arguments))
        except Exception as error:
            self._lost = self._lost or _is_disconnection(error)
            raise _call_error(self._server, error, self._cause(error), statuses) from None
        finally:
            STATUSES.reset(token)

    async def _run(self) -> None:
        statuses: list[int] = []
        STATUSES.set(statuses)
        cause = f"no answer within {HANDSHAKE_SECONDS}s"
        try:
            with self._scope:
                try:
                    await self._connect("auto")
                except Exception:
                    # A server on an old SDK exits at the `server/discover` request with which "auto" begins.
                    if self._opened.is_set() or not self._stdio:
                        raise
                    await self._connect("legacy")
        except Exception as error:
            cause = self._cause(error)
        if not self._opened.is_set():
            self._client = _connect_error(self._server, cause, _error_status(statuses))
            self._opened.set()

    async def _connect(self, mode: str) -> None:
        """Returns once the connection is closed."""
        if isinstance(self._way, StdioEndpoint):
            self._stdio = _StdioTransport(self._way, is_probe=mode == "auto")
            transport = self._stdio.open()
        else:
            transport = _http_transport(self._way)
        async with Client(transport, mode=mode, validate_tool_results=False, cache=None) as client:
            self._scope.deadline = float("inf")
            self._client = client
            self._opened.set()
            await self._closing.wait()

    def _cause(self, error: Exception) -> str:
        return (self._stdio and self._stdio.describe_exit(self._mask)) or _describe(error)


def _output(result: types.CallToolResult) -> Any:
    """Returns the structured result, or else the content: bytes for a lone blob, or a line of text per block."""
    blocks = [each.resource if isinstance(each, types.EmbeddedResource) else each for each in result.content]
    if result.is_error:
        raise CallError(
            "tool", _lines(blocks, with_blobs=False) or "the tool failed and gave no reason", retryable=True
        )
    try:
        if result.structured_content is not None:
            return decimals.from_sdk(result.structured_content)
        # Beside text, an image or a sound is an illustration; alone, it is the result.
        blocks = [each for each in blocks if not isinstance(each, Media)] or blocks
        if len(blocks) == 1 and (data := _base64_of(blocks[0])) is not None:
            return base64.b64decode(data, validate=True)
    except ValueError as problem:
        raise CallError("output", f"the tool's result can't be read: {problem}") from None
    return _lines(blocks, with_blobs=True)


def _lines(blocks: list[Any], with_blobs: bool) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, types.TextContent | types.TextResourceContents):
            lines.append(block.text)
        elif isinstance(block, types.ResourceLink):
            lines.append(block.uri)
        elif with_blobs and (data := _base64_of(block)) is not None:
            lines.append(f"data:{block.mime_type or 'application/octet-stream'};base64,{data}")
    return "\n".join(filter(None, lines))


def _base64_of(block: object) -> str | None:
    if isinstance(block, types.BlobResourceContents):
        return block.blob
    return block.data if isinstance(block, Media) else None


async def _tool_names(client: Client) -> list[str]:
    """Returns the server's tool names for a suggestion, or nothing if the list is incomplete."""
    with suppress(Exception), anyio.move_on_after(LISTING_SECONDS):
        pages = [await client.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor))
        return [tool.name for page in pages for tool in page.tools]
    return []


class McpConnections:
    def __init__(self) -> None:
        self._latest: dict[object, _McpConnection] = {}
        # A lost connection is kept until the run ends, since other calls may still be waiting on it.
        self._all: list[_McpConnection] = []

    def get(self, root: Path, server: str, endpoint: StdioEndpoint | HttpEndpoint, mask: _Mask) -> _McpConnection:
        """Returns a usable connection. The key includes `root`, since a child workflow's project may reuse a name."""
        key = (root, server)
        if key not in self._latest or not self._latest[key].is_usable:
            self._latest[key] = _McpConnection(server, endpoint, mask)
            self._all.append(self._latest[key])
        return self._latest[key]

    async def close(self) -> None:
        async with anyio.create_task_group() as tasks:
            for connection in self._all:
                tasks.start_soon(connection.close)


@asynccontextmanager
async def connections() -> AsyncIterator[McpConnections]:
    pool = McpConnections()
    try:
        yield pool
    finally:
        with anyio.CancelScope(shield=True):
            await pool.close()
