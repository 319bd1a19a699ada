"""The `python` tool: call a function on the loop, in a thread or in a process of its own."""

import codecs
import inspect
import io
import os
import pickle
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.numbers import to_floats
from yamldag.core.tool import Args, Context
from yamldag.core.values import normalize, too_large
from yamldag.tools.invoking import failure, invoke
from yamldag.tools.processes.launch import Command
from yamldag.tools.processes.local import supervising
from yamldag.tools.python.importer import Finder


async def call(args: Args, context: Context) -> Any:
    arguments = {name: normalize(value) for name, value in args["with"].items()}
    if args["process"]:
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


# `process: true`, from the runner's side. Both ends are one interpreter, so `pickle` can carry the values.


# The runner's search path comes first in the input, since yamldag itself may be found only there.
START = (
    "import pickle, sys; sys.path += [each for each in pickle.load(sys.stdin.buffer) if each not in sys.path]; "
    "from yamldag.tools.python.child import main; main()"
)


async def call_in_process(call: str, arguments: Args, context: Context) -> Any:
    request = [pickle.dumps([os.path.abspath(each) for each in sys.path]), pickle.dumps((str(call), arguments))]
    command = Command([sys.executable, "-P", "-u", "-c", START], context.folder, context.env, request)
    supervisor = await context.shared(supervising)
    reply = bytearray()
    status = await supervisor.run(command, _collector(reply), _logger(context))
    try:
        value, error = pickle.loads(reply)
    except (EOFError, pickle.UnpicklingError, ValueError, TypeError):
        raise _death(call, status) from None
    if error:
        raise CallError(**error)
    return value


def _collector(reply: bytearray) -> Callable[[bytes], None]:
    def collect(data: bytes) -> None:
        reply.extend(data)
        if len(reply) > limits.OUTPUT_BYTES:
            raise too_large()

    return collect


def _logger(context: Context) -> Callable[[bytes], None]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda data: context.log("stderr", decoder.decode(data))


def _death(call: str, status: int) -> CallError:
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    how = f"exited with code {status}" if status >= 0 else f"was ended by {name}"
    message = f"the process of {call} {how} before the function returned; look for a crash, os._exit or lack of memory"
    return CallError("exit", message, code=status if status >= 0 else 128 - status, maybe_done=True)


# `process: true`, inside the process: one request on standard input, one reply on standard output.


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
