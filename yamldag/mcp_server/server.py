"""The protocol's side: listing and calling tools, over a pair of files."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from yamldag import __version__
from yamldag.calls.resources import Threads
from yamldag.core.diagnostics import InvalidWorkflow, suggest
from yamldag.core.errors import Refused
from yamldag.mcp_server.offers import Answer, Offer
from yamldag.mcp_server.plans import Plans, problems_of
from yamldag.mcp_server.workflows import workflow_offers


class ProjectServer:
    """`leave_out` is told of each workflow that can't be offered, and why. Raises Refused."""

    def __init__(self, root: Path, plan_tools: Sequence[str], leave_out: Callable[[Path, str], None]) -> None:
        self._root = root
        self._leave_out = leave_out
        self._for_plans = Plans(root, plan_tools).offers()
        self._offers = self._find_offers()

    async def serve(self, incoming: TextIO, outgoing: TextIO) -> None:
        """Until `incoming` ends. That, or a cancellation, cancels the runs that are live."""
        server: Server[Any] = Server("yamldag", version=__version__, on_list_tools=self._list, on_call_tool=self._call)
        async with stdio_server(_Lines(incoming), anyio.wrap_file(outgoing)) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    def _find_offers(self) -> dict[str, Offer]:
        return {**workflow_offers(self._root, self._for_plans, self._leave_out), **self._for_plans}

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        self._offers = await asyncio.to_thread(self._find_offers)
        return types.ListToolsResult(tools=list(map(_described, self._offers.values())))

    async def _call(self, context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        data, is_error = await self._answer(params.name, params.arguments or {})
        text = json.dumps(data, ensure_ascii=False).encode(errors="replace").decode()
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], structured_content=json.loads(text), is_error=is_error)

    async def _answer(self, name: str, arguments: Mapping[str, Any]) -> Answer:
        try:
            if name not in self._offers:
                raise Refused(f"there is no tool '{name}'; {suggest(name, self._offers, 'tools')}")
            return await self._offers[name].call(arguments)
        except InvalidWorkflow as refusal:
            problems = problems_of(refusal.diagnostics)
        except Refused as refusal:
            problems = [{"severity": "error", "code": "refused", "message": str(refusal), "hint": None}]
        return Answer({"status": "refused", "problems": problems}, is_error=True)


def _described(offer: Offer) -> types.Tool:
    return types.Tool(
        name=offer.name,
        description=offer.description,
        input_schema=json.loads(json.dumps(offer.schema)),
        annotations=types.ToolAnnotations(read_only_hint=offer.read_only),
    )


class _Lines(anyio.AsyncFile[str]):
    """Anyio's own reading can't be canceled, and would hold up the exit until the client says something."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._threads = Threads()

    async def readline(self, size: int = -1) -> str:
        return await self._threads.run(self.wrapped.readline, size)
