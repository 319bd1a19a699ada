"""A process that stays for a while and is written to bit by bit, such as a server on standard input and output."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import anyio

from yamldag.tools.processes.command import Command
from yamldag.tools.processes.pipes import Sink
from yamldag.tools.processes.supervisor import supervising

SECONDS_TO_LEAVE = 2.0


@asynccontextmanager
async def converse(command: Command, stdout: Sink, stderr: Sink) -> AsyncIterator[tuple[Sink, asyncio.Task[int]]]:
    """Gives the way to its standard input, and the task that ends with its exit code or its failure to start.

    Afterwards its input is closed, and if it does not take that hint its whole tree is ended.
    """
    async with AsyncExitStack() as stack:
        supervisor = await stack.enter_async_context(supervising())
        far_end, near_end = os.pipe()
        stack.callback(os.close, far_end)
        pipe = stack.enter_context(open(near_end, "wb", buffering=0))  # noqa: SIM115
        inlet, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
        running = asyncio.create_task(supervisor.run(replace(command, stdin=far_end), stdout, stderr))
        try:
            yield inlet.write, running
        finally:
            with anyio.CancelScope(shield=True):
                inlet.abort()
                await asyncio.wait([running], timeout=SECONDS_TO_LEAVE)
                running.cancel()
                await asyncio.gather(running, return_exceptions=True)
