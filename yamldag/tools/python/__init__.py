"""The `python` tool: call a function on the loop, in a thread or in a process of its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from yamldag.core.tool import Args, Context
from yamldag.core.values import normalize
from yamldag.tools.invoking import invoke
from yamldag.tools.python.finding import Finder


async def call(args: Args, context: Context) -> Any:
    arguments = {name: normalize(value) for name, value in args["with"].items()}
    if args["process"]:
        from yamldag.tools.python.process import call_in_process

        return await call_in_process(args["call"], arguments, context)
    finder = await context.shared(_finding)
    target = finder.found.get((context.folder, args["call"]))
    if target is None:
        # Importing runs the user's code, which may be slow and may print.
        target = await invoke(finder.find, {"folder": context.folder, "call": args["call"]}, context, is_async=False)
    return await invoke(target.function, target.accept(arguments), context, target.is_async)


@asynccontextmanager
async def _finding() -> AsyncIterator[Finder]:
    finder = Finder()
    try:
        yield finder
    finally:
        finder.close()
