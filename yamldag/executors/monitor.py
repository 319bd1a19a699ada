"""Connects to a Dask cluster and monitors a run's remote attempts: fetches their logs, and detects lost calls."""

# Each Dask future is awaited by a task that must never be cancelled, so it is kept outside anyio's scopes.
import asyncio
import ipaddress
import logging
import operator
import pkgutil
import threading
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import dask.config
from anyio.abc import TaskGroup
from dask.task_spec import Task
from distributed import Client, Security

from yamldag.core import __version__
from yamldag.core.diagnostics import listing
from yamldag.core.errors import CallError, describe_exception
from yamldag.executors.messages import LogUpdate, RemoteResult
from yamldag.executors.worker import WORKER_LOST, is_worker_awake, new_logs
from yamldag.runtime.call.attempt import Attempt

# How long a Dask scheduler may take to reply.
REPLY_TIMEOUT = 5.0
# How long a scheduler or worker that has been replying may be silent before it counts as lost.
SILENCE_TIMEOUT = 30.0
POLL_SECONDS = 0.5
# Large arguments can't reach a worker any other way, so Dask's warning about them is of no use.
NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": 2**62}
_DASK_SETTINGS = threading.Lock()


class CallLost(Exception):
    """No result will come. Only the call's token tells whether it started."""


class RemoteAttempt:
    """An attempt that has been sent to the cluster."""

    def __init__(self, token: str, attempt: Attempt, allowed: tuple[str, ...]) -> None:
        self.token = token
        self.attempt = attempt
        self.label = attempt.node_run.node.worker
        # The workers that may take it; empty means any.
        self.allowed = allowed
        self.worker: str | None = None
        # How many pieces of its log have arrived.
        self.received = 0
        self.result: asyncio.Future[RemoteResult] = asyncio.get_running_loop().create_future()
        self._future: Any = None
        self._fetching: asyncio.Task[None] | None = None

    def follow(self, future: Any) -> None:
        self._future = future
        # Never canceled: Dask fetches many results at once, and all would be lost. It ends on `release`.
        self._fetching = asyncio.create_task(self._fetch())

    def release(self) -> None:
        if self._future is not None:
            self._future.release()

    async def _fetch(self) -> None:
        try:
            self._settle(await self._future)
        except ModuleNotFoundError as problem:
            message = f"a worker can't load yamldag ({problem}); install it on every worker"
            self._settle(RemoteResult(error=vars(CallError("args", message))))
        except (Exception, asyncio.CancelledError) as problem:
            lost = isinstance(problem, asyncio.CancelledError) or type(problem).__module__.startswith("distributed")
            self.lose(f"the cluster lost this call ({type(problem).__name__ if lost else describe_exception(problem)})")

    def _settle(self, result: RemoteResult) -> None:
        if not self.result.done():
            self.result.set_result(result)

    def lose(self, why: str) -> None:
        if not self.result.done():
            self.result.set_exception(CallLost(why))

    def add_log(self, log_update: LogUpdate) -> None:
        first, pieces = log_update
        for stream, text in pieces[max(0, self.received - first) :]:
            self.attempt.log(stream, text)
        self.received = max(self.received, first + len(pieces))


class WorkerList:
    """A cluster's workers, and which of them can take a call."""

    def __init__(self) -> None:
        self._labels: dict[str, Mapping[str, float]] = {}
        self.with_nanny: set[str] = set()
        # Those that the scheduler still lists, though they have stopped answering.
        self.unresponsive: set[str] = set()

    def update(self, workers: Mapping[str, Mapping[str, Any]]) -> None:
        self._labels = {address: worker["resources"] for address, worker in workers.items()}
        self.with_nanny = {address for address, worker in workers.items() if worker["nanny"]}

    def available(self, label: str | None) -> list[str]:
        return [address for address in self._with_label(label) if address not in self.unresponsive]

    def _with_label(self, label: str | None) -> list[str]:
        return [address for address, labels in self._labels.items() if label is None or labels.get(label, 0) >= 1]

    def shortage(self, label: str | None) -> str | None:
        """Returns why no worker can take a call with this label, or None if one can."""
        if self.available(label):
            return None
        if unresponsive := self._with_label(label):
            return f"no worker that could take this call answers: {listing(unresponsive)}"
        if label is None:
            return "the cluster has no workers; start one with `dask worker`"
        known = sorted({name for labels in self._labels.values() for name in labels})
        others = f"; the workers' labels are: {listing(known)}" if known else ""
        return f"no worker has the label '{label}'; start one with `dask worker --resources {label}=1`{others}"


def version_problem(versions: Mapping[str, object]) -> str | None:
    for address, version in versions.items():
        # Any other failure is that of a worker that is shutting down.
        if isinstance(version, str | ImportError) and version != __version__:
            has = f"yamldag {version}" if isinstance(version, str) else "no yamldag"
            return f"the worker {address} has {has}, but this run has {__version__}; install that version there"
    return None


def is_secure(address: str) -> bool:
    return address.startswith("tls://") or is_on_this_machine(address)


def is_on_this_machine(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Connection:
    def __init__(self, address: str) -> None:
        self.address = address
        self.client: Any = None
        self._log_handlers = list(logging.getLogger("distributed").handlers)

    async def open(self) -> None:
        for handler in self._log_handlers:
            handler.addFilter(self._has_no_traceback)
        security = Security(require_encryption=True) if self.address.startswith("tls://") else None
        self.client = Client(
            self.address, asynchronous=True, set_as_default=False, timeout=REPLY_TIMEOUT, security=security
        )
        await self.client

    async def close(self) -> None:
        if self.client:
            with suppress(Exception):
                await with_timeout(self.client.close())
        for handler in self._log_handlers:
            handler.removeFilter(self._has_no_traceback)

    def submit(
        self, function: str, calls: Mapping[str, tuple[Any, ...]], label: str | None, workers: Collection[str]
    ) -> list[Any]:
        """Returns a future for each key of `calls`. The function is sent by name, as the scheduler may lack it."""
        found = Task(None, pkgutil.resolve_name, function)
        graph = {key: Task(key, operator.call, found, *arguments) for key, arguments in calls.items()}
        where = {"resources": {label: 1} if label else None, "workers": list(workers) or None}
        with _DASK_SETTINGS, dask.config.set(NO_SIZE_WARNING):
            return list(self.client.get(graph, list(graph), sync=False, fifo_timeout=0, **where))

    async def run_on(self, worker: str, function: Callable[..., Any], *args: Any) -> Any:
        """Returns None if the function fails on the worker."""
        return (await self.client.run(function, *args, workers=[worker], on_error="ignore")).get(worker)

    async def ask_nanny(self, worker: str, function: Callable[..., Any]) -> Any:
        results = await self.client.run(function, workers=[worker], nanny=True, on_error="ignore")
        return next(iter(results.values()), None)

    def _has_no_traceback(self, record: logging.LogRecord) -> bool:
        """Drops Dask's tracebacks, since the run reports each loss itself."""
        return not record.exc_info


async def with_timeout(request: Awaitable[Any], seconds: float = REPLY_TIMEOUT) -> Any:
    with anyio.fail_after(seconds):
        return await request


class Monitor:
    """Polls the cluster, since Dask waits for ever for a missing worker, and for minutes for an unresponsive one."""

    def __init__(self, connection: Connection, session: str) -> None:
        self._connection = connection
        self._session = session
        self.worker_list = WorkerList()
        self.remotes: dict[str, RemoteAttempt] = {}
        # Why nothing more can be sent.
        self.lost: str | None = None
        self._scope = anyio.CancelScope()
        # The workers whose logs are being fetched.
        self._fetching_logs: set[str] = set()

    async def start(self, task_group: TaskGroup) -> None:
        await self._read_workers()
        task_group.start_soon(self._watch)

    def stop(self) -> None:
        self._scope.cancel()

    async def _read_workers(self) -> None:
        self.worker_list.update(
            (await with_timeout(self._connection.client.scheduler.identity(n_workers=-1), SILENCE_TIMEOUT))["workers"]
        )

    async def _watch(self) -> None:
        with self._scope:
            async with anyio.create_task_group() as task_group:
                with suppress(Exception):
                    while self._connection.client.status == "running":
                        await self._poll(task_group)
                        await anyio.sleep(POLL_SECONDS)
                self.lost = f"the cluster at {self._connection.address} was lost"
                for remote in self.remotes.values():
                    remote.lose(self.lost)

    async def _poll(self, task_group: TaskGroup) -> None:
        await self._read_workers()
        available = {
            label: set(self.worker_list.available(label))
            for label in {remote.label for remote in self.remotes.values()}
        }
        for remote in self.remotes.values():
            if available[remote.label].isdisjoint(remote.allowed or available[remote.label]):
                remote.lose(WORKER_LOST)
        if not self.remotes:
            return
        for worker, keys in (await with_timeout(self._connection.client.processing(), SILENCE_TIMEOUT)).items():
            remotes = [self.remotes[key] for key in keys if key in self.remotes]
            for remote in remotes:
                remote.worker = worker
                if worker in self.worker_list.unresponsive:
                    remote.lose(f"its worker {worker} has not answered for {SILENCE_TIMEOUT:.0f}s")
            if remotes and worker not in self._fetching_logs:
                self._fetching_logs.add(worker)
                task_group.start_soon(self._fetch_logs, worker, remotes)

    async def _fetch_logs(self, worker: str, remotes: list[RemoteAttempt]) -> None:
        received = {remote.token: remote.received for remote in remotes}
        with suppress(Exception):  # The next poll finds out whether the scheduler is gone.
            async with anyio.create_task_group() as task_group:
                task_group.start_soon(self._detect_silence, worker)
                updates = await self._connection.run_on(worker, new_logs, self._session, received)
                task_group.cancel_scope.cancel()
                for token, log_update in (updates or {}).items():
                    if token in self.remotes:
                        self.remotes[token].add_log(log_update)
        self.worker_list.unresponsive.discard(worker)
        self._fetching_logs.remove(worker)

    async def _detect_silence(self, worker: str) -> None:
        while True:
            await anyio.sleep(SILENCE_TIMEOUT)
            if not await self._is_only_busy(worker):
                self.worker_list.unresponsive.add(worker)

    async def _is_only_busy(self, worker: str) -> bool:
        """Asks the worker's nanny, since code that holds the GIL keeps a healthy worker from replying."""
        if worker in self.worker_list.with_nanny:
            with suppress(OSError):
                return bool(await with_timeout(self._connection.ask_nanny(worker, is_worker_awake)))
        return False
