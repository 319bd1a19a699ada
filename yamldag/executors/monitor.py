"""Watches a run's calls while they are away: it fetches their logs, and notices the losses that Dask would not."""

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

import dask.config
from dask.task_spec import Task
from distributed import Client, Security

from yamldag.core import __version__
from yamldag.core.diagnostics import listing
from yamldag.core.errors import CallError, describe_exception
from yamldag.executors.messages import LogUpdate, RemoteResult
from yamldag.executors.worker import WORKER_LOST, is_worker_awake, progress_of_calls
from yamldag.runtime.call.attempt import Attempt

# One attempt while it is away.


class Lost(Exception):
    """No answer will come. Only the call's token tells whether it started."""


class Flight:
    def __init__(self, token: str, attempt: Attempt, allowed: tuple[str, ...]) -> None:
        self.token = token
        self.attempt = attempt
        self.label = attempt.node_run.node.worker
        # The workers that may take it; none for all.
        self.allowed = allowed
        self.worker: str | None = None
        # How many pieces of its log have arrived.
        self.received = 0
        self.answer: asyncio.Future[RemoteResult] = asyncio.get_running_loop().create_future()
        self._future: Any = None
        self._fetching: asyncio.Task[None] | None = None

    def follow(self, future: Any) -> None:
        self._future = future
        # Never canceled: Dask fetches many results at once, and all would be lost. It ends with the release.
        self._fetching = asyncio.ensure_future(self._fetch())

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

    def _settle(self, answer: RemoteResult) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def lose(self, why: str) -> None:
        if not self.answer.done():
            self.answer.set_exception(Lost(why))

    def take(self, progress: LogUpdate) -> None:
        first, pieces = progress
        for stream, text in pieces[max(0, self.received - first) :]:
            self.attempt.log(stream, text)
        self.received = max(self.received, first + len(pieces))


# A cluster's workers, and whether they can take a run's calls.


class Roster:
    def __init__(self) -> None:
        self._labels: dict[str, Mapping[str, float]] = {}
        self.with_nanny: set[str] = set()
        # Those that the scheduler still lists, though they have stopped answering.
        self.silent: set[str] = set()

    def update(self, workers: Mapping[str, Mapping[str, Any]]) -> None:
        self._labels = {address: worker["resources"] for address, worker in workers.items()}
        self.with_nanny = {address for address, worker in workers.items() if worker["nanny"]}

    def able(self, label: str | None) -> list[str]:
        return [address for address in self._having(label) if address not in self.silent]

    def _having(self, label: str | None) -> list[str]:
        return [address for address, labels in self._labels.items() if label is None or labels.get(label, 0) >= 1]

    def lack(self, label: str | None) -> str | None:
        """Why nobody can take such a call."""
        if self.able(label):
            return None
        if silent := self._having(label):
            return f"no worker that could take this call answers: {listing(silent)}"
        if label is None:
            return "the cluster has no workers; start one with `dask worker`"
        known = sorted({name for labels in self._labels.values() for name in labels})
        others = f"; the workers' labels are: {listing(known)}" if known else ""
        return f"no worker has the label '{label}'; start one with `dask worker --resources {label}=1`{others}"


def version_problem(versions: Mapping[str, object]) -> str | None:
    for address, version in versions.items():
        # Any other failure is that of a worker on its way out.
        if isinstance(version, str | ImportError) and version != __version__:
            has = f"yamldag {version}" if isinstance(version, str) else "no yamldag"
            return f"the worker {address} has {has}, but this run has {__version__}; install that version there"
    return None


def keeps_secrets(address: str) -> bool:
    return address.startswith("tls://") or is_on_this_machine(address)


def is_on_this_machine(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


# The connection to a Dask scheduler.


# How long a scheduler may take to answer.
PATIENCE = 5.0
# How long one that has been answering may be quiet before it counts as lost.
SILENCE = 30.0
# Large arguments have no other way to a worker, so Dask's advice against them is of no use.
NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": 2**62}
_DASK_SETTINGS = threading.Lock()


class Link:
    def __init__(self, address: str) -> None:
        self.address = address
        self.client: Any = None
        self._log_handlers = list(logging.getLogger("distributed").handlers)

    async def open(self) -> None:
        for handler in self._log_handlers:
            handler.addFilter(self._is_news)
        security = Security(require_encryption=True) if self.address.startswith("tls://") else None
        self.client = Client(self.address, asynchronous=True, set_as_default=False, timeout=PATIENCE, security=security)
        await self.client

    async def close(self) -> None:
        if self.client:
            with suppress(Exception):
                await ask(self.client.close())
        for handler in self._log_handlers:
            handler.removeFilter(self._is_news)

    def submit(
        self, function: str, calls: Mapping[str, tuple[Any, ...]], label: str | None, workers: Collection[str]
    ) -> list[Any]:
        """Gives a future for each key of `calls`. The function goes by name, since the scheduler need not have it."""
        found = Task(None, pkgutil.resolve_name, function)
        graph = {key: Task(key, operator.call, found, *arguments) for key, arguments in calls.items()}
        where = {"resources": {label: 1} if label else None, "workers": list(workers) or None}
        with _DASK_SETTINGS, dask.config.set(NO_SIZE_WARNING):
            return list(self.client.get(graph, list(graph), sync=False, fifo_timeout=0, **where))

    async def run_on(self, worker: str, function: Callable[..., Any], *args: Any) -> Any:
        """Gives None if it fails there."""
        return (await self.client.run(function, *args, workers=[worker], on_error="ignore")).get(worker)

    async def ask_nanny(self, worker: str, function: Callable[..., Any]) -> Any:
        answers = await self.client.run(function, workers=[worker], nanny=True, on_error="ignore")
        return next(iter(answers.values()), None)

    def _is_news(self, record: logging.LogRecord) -> bool:
        """The run reports a loss in its own words, and Dask would add a traceback."""
        return not record.exc_info


async def ask(question: Awaitable[Any], seconds: float = PATIENCE) -> Any:
    return await asyncio.wait_for(question, seconds)


WATCH_EVERY = 0.5


class Lookout:
    """Dask waits for ever for a worker that is not there, and for minutes for one that has gone silent."""

    def __init__(self, link: Link, session: str) -> None:
        self._link = link
        self._session = session
        self.roster = Roster()
        self.flights: dict[str, Flight] = {}
        # Why nothing more can be sent.
        self.lost: str | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._polls: dict[str, asyncio.Task[None]] = {}

    async def start(self) -> None:
        await self._read_roster()
        self._watcher = asyncio.ensure_future(self._watch())

    def stop(self) -> None:
        for task in filter(None, (self._watcher, *self._polls.values())):
            task.cancel()

    async def _read_roster(self) -> None:
        self.roster.update((await ask(self._link.client.scheduler.identity(n_workers=-1), SILENCE))["workers"])

    async def _watch(self) -> None:
        with suppress(Exception):
            while self._link.client.status == "running":
                await self._look()
                await asyncio.sleep(WATCH_EVERY)
        self.lost = f"the cluster at {self._link.address} was lost"
        for flight in self.flights.values():
            flight.lose(self.lost)

    async def _look(self) -> None:
        await self._read_roster()
        able = {label: set(self.roster.able(label)) for label in {flight.label for flight in self.flights.values()}}
        for flight in self.flights.values():
            if able[flight.label].isdisjoint(flight.allowed or able[flight.label]):
                flight.lose(WORKER_LOST)
        if not self.flights:
            return
        for worker, keys in (await ask(self._link.client.processing(), SILENCE)).items():
            flights = [self.flights[key] for key in keys if key in self.flights]
            for flight in flights:
                flight.worker = worker
                if worker in self.roster.silent:
                    flight.lose(f"its worker {worker} has not answered for {SILENCE:.0f}s")
            if flights and worker not in self._polls:
                self._polls[worker] = asyncio.ensure_future(self._fetch_logs(worker, flights))

    async def _fetch_logs(self, worker: str, flights: list[Flight]) -> None:
        received = {flight.token: flight.received for flight in flights}
        asking = asyncio.ensure_future(self._link.run_on(worker, progress_of_calls, self._session, received))
        try:
            while not (await asyncio.wait([asking], timeout=SILENCE))[0]:
                if not await self._is_only_busy(worker):
                    self.roster.silent.add(worker)
            for token, progress in (asking.result() or {}).items():
                if token in self.flights:
                    self.flights[token].take(progress)
        except OSError:
            pass  # The next look finds the scheduler gone.
        finally:
            asking.cancel()
            self.roster.silent.discard(worker)
            del self._polls[worker]

    async def _is_only_busy(self, worker: str) -> bool:
        """Code that holds Python's lock keeps a healthy worker from answering, but not its nanny."""
        if worker in self.roster.with_nanny:
            with suppress(OSError):
                return bool(await ask(self._link.ask_nanny(worker, is_worker_awake)))
        return False
