"""A call on a worker. The tools run as they do at home, on an event loop apart from the worker's own."""

import asyncio
import io
import logging
import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager
from functools import cache
from pathlib import Path
from typing import Any, TextIO, TypeVar

import anyio
import psutil
from distributed import Nanny, Worker, get_worker

from yamldag.core import __version__
from yamldag.core.errors import CallError, describe_exception
from yamldag.core.tool import Prompt, Stream
from yamldag.executors.messages import LogPiece, LogUpdate, RemoteRequest, RemoteResult, take_token
from yamldag.runtime.call.attempt import LOGGED_CHARACTERS, resolved, timed_out
from yamldag.runtime.call.results import plain
from yamldag.runtime.outcome import read_blob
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

    def __init__(self, request: RemoteRequest, visit: Visit) -> None:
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

    async def make(self) -> RemoteResult:
        request = self._request
        try:
            with anyio.move_on_after(request.timeout) as self._scope:
                if not self._is_unwanted:
                    output = read_blob(plain(await resolved(request.function)(request.args, self)))
                    return RemoteResult(output, progress=self.progress())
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
        return RemoteResult(error=vars(error), progress=self.progress())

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

    def progress(self, received: int = 0) -> LogUpdate:
        with self._log_lock:
            del self._pieces[: max(0, received - self._first)]
            self._first = max(self._first, received)
            return LogUpdate(self._first, self._pieces[:])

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


# The functions that Dask runs on a worker: the task for one attempt, and what a run asks while it lasts.


LOOK_EVERY = 0.1
# A run that has died can't say so, and its visit is closed once it has been unused for this long.
FORGOTTEN_AFTER = 600
REMEMBERED_RUNS = 1000
WORKER_LOST = "its worker was lost"

_visits: dict[str, tuple[Visit, float]] = {}
_closed: deque[str] = deque(maxlen=REMEMBERED_RUNS)
_registry = threading.Lock()


def attempt(version: str, session: str, token: str, sealed: io.BytesIO) -> tuple[Any, ...]:
    """Dask may run this again whenever it likes, so it first takes its token.

    The request is `sealed` so that neither Dask's logs nor its dashboard can show it.
    """
    worker = get_worker()
    if version != __version__:
        return _refusal(f"the worker {worker.address} has yamldag {__version__}, but this run has {version}")
    try:
        request = pickle.loads(sealed.getbuffer())
    except Exception as problem:
        cause = describe_exception(problem)
        return _refusal(f"the tool's code has not reached the worker {worker.address} ({cause}); install it there")
    holder = asyncio.run_coroutine_threadsafe(take_token(worker.scheduler, token), worker.loop.asyncio_loop).result()
    if not holder or session in _closed:
        return RemoteResult(error=vars(CallError("interrupted", WORKER_LOST)))
    began = time.monotonic()
    answer = _make(request, worker, session, token)
    return answer._replace(holder=holder, seconds=time.monotonic() - began)


def _make(request: RemoteRequest, worker: Worker, session: str, token: str) -> RemoteResult:
    visit = _visit_of(session)
    call = visit.calls[token] = RemoteCall(request, visit)
    try:
        making = _on_loop(call.make())
        while not wait([making], LOOK_EVERY).done:
            if _is_abandoned(worker, token):
                _on_loop(call.end()).result()
        return making.result()
    finally:
        del visit.calls[token]
        _visit_of(session)


def _refusal(message: str) -> RemoteResult:
    return RemoteResult(error=vars(CallError("args", message)))


def _is_abandoned(worker: Worker, token: str) -> bool:
    """Dask only marks a task whose client has died or canceled it, and lets it run on."""
    task = worker.state.tasks.get(token)
    return (
        task is None
        or task.state in ("cancelled", "released", "forgotten")
        or worker.status.name in ("closing", "closed")
    )


def _visit_of(session: str) -> Visit:
    now = time.monotonic()
    with _registry:
        for name, (visit, used) in list(_visits.items()):
            if not visit.calls and now - used > FORGOTTEN_AFTER:
                _on_loop(_visits.pop(name)[0].close())
        _visits[session] = _visits[session][0] if session in _visits else Visit(), now
        return _visits[session][0]


def _on_loop(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, event_loop())


def _is_no_poll(record: logging.LogRecord) -> bool:
    return record.args != (progress_of_calls.__name__,)


def progress_of_calls(session: str, received: Mapping[str, int]) -> dict[str, LogUpdate]:
    # Dask would note each of these questions in the worker's log, twice a second.
    logging.getLogger("distributed.worker").addFilter(_is_no_poll)
    calls = dict(_visits[session][0].calls) if session in _visits else {}
    return {token: call.progress(received.get(token, 0)) for token, call in calls.items()}


def is_worker_awake(dask_worker: Nanny) -> bool:
    """Runs on the worker's nanny."""
    return psutil.Process(dask_worker.pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)


async def end_call(session: str, token: str) -> LogUpdate | None:
    if call := session in _visits and _visits[session][0].calls.get(token):
        await asyncio.wrap_future(_on_loop(call.end()))
        return call.progress()
    return None


async def close(session: str) -> None:
    """From here on, no call of that run starts on this worker."""
    _closed.append(session)
    with _registry:
        known = _visits.pop(session, None)
    if known:
        await asyncio.wrap_future(_on_loop(known[0].close()))
