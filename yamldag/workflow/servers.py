"""The MCP servers of a project. Nothing asks a server what it has, so any `SERVER.TOOL` is taken on trust."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from yamldag.core.tool import SyntaxName, Tool
from yamldag.language.document.document import Place
from yamldag.workflow import fields
from yamldag.workflow.model import Callee, ToolBody, ToolCall
from yamldag.workflow.scope import CompileScope, FileContext

SERVER_NAME = re.compile(r"[^\W\d][\w-]*")
# Each way to reach a server, with the keys that go with it.
TRANSPORTS = {"command": ("env", "cwd"), "url": ("headers",)}
SYNTAXES: dict[str, SyntaxName] = {"command": "text", "cwd": "path", "url": "url", "headers": "text"}


class Server:
    """Each of its tools is a project's named tool, whose body adds the way to the server.

    Rules and records see only the outer layer, with the tool's own arguments, and so never the server's secrets.
    """

    def __init__(self, name: str, source: Mapping[str, Any], place: Place, around: FileContext) -> None:
        compile_scope = CompileScope(around, {"secrets": None, "env": None})
        self.name = name
        self.source = source
        self._root: Path = around.folder
        self._settings = [
            (key, compile_scope.value(source[key], place / key, syntax), None)
            for key, syntax in SYNTAXES.items()
            if key in source
        ]
        self._env = fields.env(source, place, compile_scope)
        self._references = compile_scope.references
        self.secrets = [
            str(read.path[1]) for read, _, _ in compile_scope.references if read.path[0] == "secrets" and read.path[1:]
        ]

    def callee(self, tool_name: str) -> Callee:
        description = f"The tool {tool_name} of the MCP server {self.name}. It takes that tool's own arguments."
        tool = Tool(f"{self.name}.{tool_name}", description, "yamldag.tools.mcp:call", local=True)
        bound = [*self._settings, ("arguments", lambda scope: scope["params"], None)]
        tool_call = ToolCall(Callee(tool, {}, {}), {"server": self.name, "tool": tool_name}, bound, self._root)
        # Under the keys of a named tool, so that the cache and a reload notice an edit.
        body = ToolBody(tool_call, {"args": self.source}, {}, self._env, None, True, self._references, is_mcp=True)
        return Callee(replace(tool, open_ended=True), {}, {}, body)


def compile_servers(
    source: Mapping[str, Any], place: Place, around: FileContext, tools: Collection[str]
) -> dict[str, Server]:
    for name, written in source.items():
        _check_name(name, place / name, tools)
        _check_transport(name, written, place / name)
    return {name: Server(name, written, place / name, around) for name, written in source.items()}


def _check_name(name: str, place: Place, tools: Collection[str]) -> None:
    if not SERVER_NAME.fullmatch(name):
        hint = "use letters, digits, _ and -, and start with a letter"
        place.error("bad-id", f"'{name}' can't name a server", hint, key=True)
    elif taken := next((tool for tool in tools if tool.startswith(f"{name}.")), None):
        message = f"a server named '{name}' would clash with the tool {taken}"
        place.error("tool-redefined", message, "give it another name", key=True)


def _check_transport(name: str, source: Mapping[str, Any], place: Place) -> None:
    given = [key for key in TRANSPORTS if source.get(key)]
    if len(given) != 1:
        hint = "give it either command, a program to start, or url, an address"
        place.error("bad-server", f"the server {name} needs exactly one of command and url", hint, key=True)
        return
    for transport, keys in TRANSPORTS.items():
        for key in (transport, *keys):
            if key in source and transport not in given:
                (place / key).error("bad-server", f"{key} does not go with {given[0]}", "remove it", key=True)
