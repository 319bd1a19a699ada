"""The protocol's side: listing and calling tools, over a pair of files."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, TextIO

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from yamldag.core import __version__
from yamldag.core.diagnostics import InvalidWorkflow, suggest
from yamldag.core.errors import Refused
from yamldag.core.json_text import read_json, write_json
from yamldag.core.numbers import to_floats
from yamldag.providers.mcp import decimals
from yamldag.runtime.session import Session
from yamldag.runtime.workers import Threads
from yamldag.server.mcp.tools import (
    Answer,
    Offer,
    Plans,
    ReportProgress,
    Runs,
    problems_of,
    wait_offer,
    workflow_offers,
)


class ProjectServer:
    """`leave_out` is told of each workflow that can't be offered, and why. Raises Refused."""

    def __init__(
        self, root: Path, plan_tools: Sequence[str], wait_seconds: float, leave_out: Callable[[Path, str], None]
    ) -> None:
        self._root = root
        self._wait_seconds = wait_seconds
        self._leave_out = leave_out
        self._for_plans = Plans(root, plan_tools).offers()
        self._offers, self._wait_tool = self._find_offers()

    async def serve(self, incoming: TextIO, outgoing: TextIO) -> None:
        """Until `incoming` ends. That, or a cancellation, cancels the runs that are live."""
        server: Server[Any] = Server("yamldag", version=__version__, on_list_tools=self._list, on_call_tool=self._call)
        async with anyio.create_task_group() as tasks:
            self._runs = Runs(self._root, tasks, lambda: self._wait_tool)
            async with stdio_server(_Incoming(incoming), _Outgoing(outgoing)) as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())
            tasks.cancel_scope.cancel()

    def _find_offers(self) -> tuple[dict[str, Offer], str]:
        """Gives the tools, and the name of the one that waits, which gives way to a workflow of the same name."""
        offers = {**workflow_offers(self._root, self._for_plans, self._leave_out), **self._for_plans}
        name = "wait_for_run"
        while name in offers:
            name += "_"
        return {**offers, name: wait_offer(name)}, name

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        self._offers, self._wait_tool = await anyio.to_thread.run_sync(self._find_offers)
        return types.ListToolsResult(tools=list(map(_described, self._offers.values())))

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # The protocol wants the number to rise with each notification, which the count of ended nodes does not.
        ticks = count(1)

        async def report_progress(message: str) -> None:
            await context.session.report_progress(next(ticks), message=message)

        data, is_error = await self._answer(params.name, params.arguments or {}, report_progress)
        text = write_json(data).encode(errors="replace").decode()
        content, structured = types.TextContent(type="text", text=text), decimals.to_sdk(read_json(text, check=False))
        return types.CallToolResult(content=[content], structured_content=structured, is_error=is_error)

    async def _answer(self, name: str, arguments: Mapping[str, Any], report_progress: ReportProgress) -> Answer:
        deadline = anyio.current_time() + self._wait_seconds
        try:
            if name not in self._offers:
                raise Refused(f"there is no tool '{name}'; {suggest(name, self._offers, 'tools')}")
            result = await self._offers[name].call(_exact(arguments))
            if isinstance(result, Session):
                return await self._runs.start(result, deadline, report_progress)
            return await self._runs.wait(result, deadline, report_progress) if isinstance(result, str) else result
        except InvalidWorkflow as refusal:
            problems = problems_of(refusal.diagnostics)
        except Refused as refusal:
            problems = [{"severity": "error", "code": "refused", "message": str(refusal), "hint": None}]
        return Answer({"status": "refused", "problems": problems}, is_error=True)


def _exact(arguments: Mapping[str, Any]) -> Any:
    try:
        return decimals.from_sdk(arguments)
    except ValueError as problem:
        raise Refused(f"an argument can't be read: {problem}") from None


def _described(offer: Offer) -> types.Tool:
    return types.Tool(
        name=offer.name,
        description=offer.description,
        input_schema=to_floats(read_json(write_json(offer.schema))),
        annotations=types.ToolAnnotations(read_only_hint=offer.read_only),
    )


class _Incoming(anyio.AsyncFile[str]):
    """Anyio's own reading can't be canceled, and would hold up the exit until the client says something."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._threads = Threads()

    async def readline(self, size: int = -1) -> str:
        return decimals.from_wire(await self._threads.run(self.wrapped.readline, size))


class _Outgoing(anyio.AsyncFile[str]):
    async def write(self, message: str) -> int:
        return await super().write(decimals.to_wire(message))


# `yamldag mcp`: a project's workflows and plans, as tools for a model. Only `server` needs the SDK.
