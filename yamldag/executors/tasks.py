"""The functions that Dask runs on a worker: the task for one attempt, and what a run asks while it lasts."""

import asyncio
import io
import logging
import pickle
import threading
import time
from collections import deque
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import psutil
from distributed import Nanny, Worker, get_worker

from yamldag import __version__
from yamldag.core.errors import CallError, describe_exception
from yamldag.executors.messages import Answer, Progress, Request
from yamldag.executors.tokens import take_token
from yamldag.executors.worker import RemoteCall, Visit, event_loop

T = TypeVar("T")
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
        return Answer(error=vars(CallError("interrupted", WORKER_LOST)))
    began = time.monotonic()
    answer = _make(request, worker, session, token)
    return answer._replace(holder=holder, seconds=time.monotonic() - began)


def _make(request: Request, worker: Worker, session: str, token: str) -> Answer:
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


def _refusal(message: str) -> Answer:
    return Answer(error=vars(CallError("args", message)))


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


def progress_of_calls(session: str, received: Mapping[str, int]) -> dict[str, Progress]:
    # Dask would note each of these questions in the worker's log, twice a second.
    logging.getLogger("distributed.worker").addFilter(_is_no_poll)
    calls = dict(_visits[session][0].calls) if session in _visits else {}
    return {token: call.progress(received.get(token, 0)) for token, call in calls.items()}


def is_worker_awake(dask_worker: Nanny) -> bool:
    """Runs on the worker's nanny."""
    return psutil.Process(dask_worker.pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)


async def end_call(session: str, token: str) -> Progress | None:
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
