"""`process: true`, inside the process: one request on standard input, one reply on standard output."""

import inspect
import io
import os
import pickle
import sys
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.numbers import to_floats
from yamldag.core.tool import Args
from yamldag.core.values import normalize
from yamldag.tools.invoking import failure
from yamldag.tools.python.finding import Finder

ERROR_FIELDS = ("kind", "message", "code", "maybe_done", "retryable", "retry_after")


def main() -> None:
    call, arguments = pickle.loads(sys.stdin.buffer.read())
    reply: tuple[Any, Args | None]
    with open(os.dup(1), "wb") as channel:
        _divert_printing()
        try:
            reply = (_output(_result(call, arguments)), None)
        except CallError as error:
            reply = (None, {name: to_floats(normalize(getattr(error, name))) for name in ERROR_FIELDS})
        channel.write(pickle.dumps(reply))


def _divert_printing() -> None:
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _result(call: str, arguments: Args) -> Any:
    target = Finder().find(Path.cwd(), call)
    arguments = target.accept(arguments)
    try:
        result = target.function(**arguments)
        return _awaited(result) if inspect.isawaitable(result) else result
    except CallError:
        raise
    except BaseException as error:
        raise failure(error, lambda text: os.write(2, text.encode(errors="backslashreplace"))) from None


def _awaited(awaitable: Awaitable[Any]) -> Any:
    import asyncio

    async def wait() -> Any:
        return await awaitable

    return asyncio.run(wait())


def _output(result: Any) -> Any:
    try:
        return normalize(result)
    except ValueError as problem:
        raise CallError("output", f"the output can't be kept: {problem}") from None
