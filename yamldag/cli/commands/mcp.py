import asyncio
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import anyio
import click

from yamldag.cli.capture import divert_for_good, lasting_copy
from yamldag.cli.foreground import SIGNAL_NAMES
from yamldag.cli.terminal import printable
from yamldag.core.errors import Refused
from yamldag.core.time import parse_duration
from yamldag.providers.mcp import missing_sdk
from yamldag.workflow.project import find_root
from yamldag.workflow.sources import shown_path

if TYPE_CHECKING:
    from yamldag.server.mcp.server import ProjectServer


@click.command("mcp")
@click.option(
    "--tool",
    "tools",
    multiple=True,
    metavar="NAME",
    help="Let plans call this tool with side effects. May be repeated.",
)
@click.option(
    "--wait",
    default="45s",
    type=parse_duration,
    metavar="DURATION",
    show_default=True,
    help="How long a request waits for a run before it answers `running`.",
)
def command(tools: tuple[str, ...], wait: float) -> int:
    """Serve this project over MCP, on standard input and output."""
    if problem := missing_sdk():
        raise Refused(problem)
    from yamldag.server.mcp.server import ProjectServer

    incoming, outgoing, screen = (
        lasting_copy(sys.stdin, "r"),
        lasting_copy(sys.stdout, "w"),
        lasting_copy(sys.stderr, "w"),
    )

    @cache
    def leave_out(path: Path, why: str) -> None:
        with suppress(OSError):
            print(printable(f"{shown_path(path)} is left out: {why.splitlines()[0]}"), file=screen, flush=True)

    server = ProjectServer(find_root(Path.cwd()), tools, wait, leave_out)
    try:
        asyncio.run(_serve(server, incoming, outgoing))
    except* BrokenPipeError:
        pass  # The client has gone, which is how a session ends.
    except* Exception:
        sys.stderr = screen
        raise
    return 0


async def _serve(server: "ProjectServer", incoming: TextIO, outgoing: TextIO) -> None:
    divert_for_good()
    with anyio.CancelScope() as scope:
        for number in SIGNAL_NAMES:
            asyncio.get_running_loop().add_signal_handler(number, scope.cancel)
        await server.serve(incoming, outgoing)
