"""The functions that Dask runs on a worker: the task for one attempt, and what a run asks while it lasts."""

import asyncio
import pickle
import threading
import time
from collections import deque
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from distributed import Worker, get_worker

from yamldag import __version__
from yamldag.core.errors import CallError, describe_exception
from yamldag.executors.messages import Answer, Progress
from yamldag.executors.outpost import RemoteCall, Visit, event_loop
from yamldag.executors.tokens import take_token

T = TypeVar("T")
LOOK_EVERY = 0.1
# A run that has died can't say so, and its visit is closed once it has been unused for this long.
FORGOTTEN_AFTER = 600
REMEMBERED_RUNS = 1000

_visits: dict[str, tuple[Visit, float]] = {}
_closed: deque[str] = deque(maxlen=REMEMBERED_RUNS)
_registry = threading.Lock()


def attempt(version: str, session: str, token: str, once: bool, sealed: bytes) -> tuple[Any, ...]:
    """Dask may run this again whenever it likes, so a call that must start `once` first takes its token."""
    worker = get_worker()
    if version != __version__:
        return _refusal(f"the worker {worker.address} has yamldag {__version__}, but this run has {version}")
    try:
        request = pickle.loads(sealed)
    except Exception as problem:
        cause = describe_exception(problem)
        return _refusal(f"the tool's code has not reached the worker {worker.address} ({cause}); install it there")
    taking = (
        asyncio.run_coroutine_threadsafe(take_token(worker.scheduler, token), worker.loop.asyncio_loop)
        if once
        else None
    )
    holder = taking.result() if taking else None
    if (once and not holder) or session in _closed:
        return Answer(error=vars(CallError("interrupted", "its worker was lost")))
    visit = _visit_of(session)
    call = visit.calls[token] = RemoteCall(request, visit)
    try:
        making = _on_loop(call.make())
        while not wait([making], LOOK_EVERY).done:
            if _is_abandoned(worker, token):
                _on_loop(call.end()).result()
                if worker.status.name.startswith("clos"):
                    # No answer of a closing worker may stand in for that of the one which takes over.
                    time.sleep(1)
        return making.result()._replace(holder=holder)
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


def progress(session: str, received: Mapping[str, int]) -> dict[str, Progress]:
    calls = dict(_visits[session][0].calls) if session in _visits else {}
    return {token: call.progress(received.get(token, 0)) for token, call in calls.items()}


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
