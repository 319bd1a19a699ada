"""A call on a worker. The tools run as they do at home, on an event loop apart from the worker's own."""

import asyncio
import io
import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cache
from pathlib import Path
from typing import Any, TextIO, TypeVar

import anyio

from yamldag.core.errors import CallError, describe_exception
from yamldag.core.models import Prompt
from yamldag.core.tool import Stream
from yamldag.executors.messages import Answer, LogPiece, Progress, Request
from yamldag.runtime.call.attempt import resolved, timed_out
from yamldag.runtime.call.logs import LOGGED_CHARACTERS
from yamldag.runtime.call.results import plain
from yamldag.runtime.outcome import loaded
from yamldag.runtime.resources import Resources, Threads
from yamldag.secrets import Vault
from yamldag.tools.invoking import CURRENT_CALL

T = TypeVar("T")
PROJECT_VARIABLE = "YAMLDAG_PROJECT"
_STARTING = threading.Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    with _STARTING:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="yamldag-outpost", daemon=True).start()
    sys.stdout, sys.stderr = _ToCallsLog("stdout", sys.stdout), _ToCallsLog("stderr", sys.stderr)
    return loop


class Visit:
    """What one run's calls share on this worker."""

    def __init__(self) -> None:
        self.threads = Threads()
        self.resources = Resources()
        self.calls: dict[str, RemoteCall] = {}

    async def close(self) -> None:
        await asyncio.gather(*(call.end() for call in list(self.calls.values())))
        await self.resources.close()
        self.threads.close()


class RemoteCall:
    """The `Context` that the tool gets."""

    def __init__(self, request: Request, visit: Visit) -> None:
        self._request = request
        self._visit = visit
        self.key, self.idempotent, self.returns = request.key, request.idempotent, request.returns
        self._vault = Vault({str(index): text for index, text in enumerate(request.hidden)})
        self._pieces: list[LogPiece] = []
        self._first = 0
        self._room = dict(LOGGED_CHARACTERS)
        self._log_lock = threading.Lock()
        self._scope: anyio.CancelScope | None = None
        self._is_unwanted = False
        self._ended = asyncio.Event()
        self._left_a_thread = False

    async def make(self) -> Answer:
        request = self._request
        try:
            with anyio.move_on_after(request.timeout) as self._scope:
                if not self._is_unwanted:
                    output = loaded(plain(await resolved(request.function)(request.args, self)))
                    return Answer(output, progress=self.progress())
            error = (
                CallError("interrupted", "its worker was told to stop")
                if self._is_unwanted
                else timed_out(request.timeout)
            )
            error.retryable = False if self._left_a_thread else None
        except CallError as raised:
            error = raised
        except BaseException as raised:
            error = CallError("tool", describe_exception(raised), retryable=True)
        finally:
            self._ended.set()
        error.message += self._what_is_missing(error)
        return Answer(error=vars(error), progress=self.progress())

    def _what_is_missing(self, error: CallError) -> str:
        if error.kind == "args" and not self.folder.is_dir():
            fix = f"put the project at that path, or set {PROJECT_VARIABLE} there"
            return f"; this worker has no folder {self.folder}: {fix}"
        if self._request.scratch in error.message and not os.path.isdir(self._request.scratch):
            return "; run.dir is on the run's machine: pass the data as an output, or give the node `worker: local`"
        return ""

    async def end(self) -> None:
        """Returns once its processes are gone."""
        self._is_unwanted = True
        if self._scope:
            self._scope.cancel()
            await self._ended.wait()

    def progress(self, received: int = 0) -> Progress:
        with self._log_lock:
            del self._pieces[: max(0, received - self._first)]
            self._first = max(self._first, received)
            return Progress(self._first, self._pieces[:])

    @property
    def folder(self) -> Path:
        folder, project = self._request.folder, os.environ.get(PROJECT_VARIABLE)
        return Path(
            os.path.abspath(os.path.join(project, os.path.relpath(folder, self._request.root))) if project else folder
        )

    @property
    def env(self) -> Mapping[str, str]:
        return {**os.environ, **self._request.variables}

    def log(self, stream: Stream, text: str) -> None:
        with self._log_lock:
            if self._room[stream] > 0:
                self._room[stream] -= len(text)
                self._pieces.append((stream, text))

    def mask(self, text: str) -> str:
        return self._vault.mask(text)

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        try:
            return await self._visit.threads.run(function, *args)
        except asyncio.CancelledError:
            self._left_a_thread = True
            raise

    async def ask_model(self, prompt: Prompt) -> str:
        raise CallError("args", "a call that asks a model stays with its run; give the node `worker: local`")

    async def shared(self, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        return await self._visit.resources.get(opener)


class _ToCallsLog(io.TextIOWrapper):
    """What a call's Python code prints goes back to its run, and not into the worker's own log."""

    def __init__(self, stream: Stream, real: TextIO) -> None:
        super().__init__(io.FileIO(1 if stream == "stdout" else 2, "w", closefd=False), "utf-8", write_through=True)
        self._stream, self._real = stream, real

    def write(self, text: str) -> int:
        if call := CURRENT_CALL.get():
            call.log(self._stream, text)
            return len(text)
        return self._real.write(text)

    def flush(self) -> None:
        self._real.flush()
