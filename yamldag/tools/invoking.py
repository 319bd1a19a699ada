"""Calling a user's Python function: an async one on the loop, a plain one in a thread."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from yamldag.core.tool import Args, Context

# The call that the current code belongs to, so that the command line can put what it prints into that node's log.
CURRENT_CALL: ContextVar[Context | None] = ContextVar("yamldag_call", default=None)


async def invoke(function: Callable[..., Any], arguments: Args, context: Context, is_async: bool) -> Any:
    token = CURRENT_CALL.set(context)
    try:
        if is_async:
            return await function(**arguments)
        result = await context.in_thread(partial(function, **arguments))
        # A plain wrapper around an async function gives its coroutine.
        return await result if inspect.isawaitable(result) else result
    finally:
        CURRENT_CALL.reset(token)
