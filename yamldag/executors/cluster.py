"""A run's connection to a Dask cluster."""

import asyncio
import importlib.metadata
import logging
import os
from collections.abc import Awaitable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import cloudpickle
from distributed import Client

from yamldag import __version__
from yamldag.calls.attempt import Attempt
from yamldag.core.errors import CallError, Refused, describe_exception
from yamldag.executors import tasks
from yamldag.executors.flights import Flight
from yamldag.executors.messages import Answer
from yamldag.executors.requests import request_for
from yamldag.executors.roster import Roster, is_on_this_machine, version_problem
from yamldag.executors.tokens import free_tokens, take_token

# How long a scheduler may take to answer, and a worker to appear or to come back.
PATIENCE = 5.0
# Code that holds Python's lock keeps a healthy worker from answering, so this is generous.
SILENCE = 30.0
WATCH_EVERY = 0.5


class Cluster:
    def __init__(self, address: str, run_id: str, root: Path) -> None:
        self._address = address
        # A resume is another session, since workers refuse the calls of one that has closed.
        self._session = f"{run_id}-{os.urandom(4).hex()}"
        self._root = root
        self._client: Any = None
        self._roster = Roster({})
        self._flights: dict[str, Flight] = {}
        self._count = 0
        self._token_holders: list[str] = []
        self._watcher: asyncio.Task[None] | None = None
        self._polls: dict[str, asyncio.Task[None]] = {}
        self._lost: str | None = None

    async def connect(self, labels: Collection[str]) -> None:
        """Raises Refused."""
        logging.getLogger("distributed.client").addFilter(_is_news)
        try:
            secure = True if self._address.startswith("tls://") else None
            self._client = Client(
                self._address, asynchronous=True, set_as_default=False, timeout=PATIENCE, security=secure and _tls()
            )
            await self._client
            problem = await self._wait_for_workers(labels)
            versions = await self._ask(
                self._client.run(importlib.metadata.version, "yamldag", on_error="return"), SILENCE
            )
        except Exception as failure:
            hint = "is `dask scheduler` running there, and does it use TLS if and only if the address does?"
            raise Refused(
                f"the cluster at {self._address} can't be reached ({failure or 'no answer'}); {hint}"
            ) from None
        if problem := problem or version_problem(versions):
            raise Refused(f"{self._address}: {problem}")
        self._watcher = asyncio.ensure_future(self._watch())

    async def call(self, attempt: Attempt) -> Any:
        flight = self._submit(attempt)
        # The worker keeps the timeout, since time in the cluster's queue does not count.
        attempt.deadline = float("inf")
        try:
            answer = await flight.answer
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                attempt.started = attempt.started if await self._recall(flight) else None
            raise
        except CallError as loss:
            loss.maybe_done = await self._recall(flight)
            raise
        finally:
            del self._flights[flight.token]
            flight.future.release()
        flight.take(answer.progress)
        self._token_holders += [answer.holder] if answer.holder else []
        if answer.error:
            raise _error_of(answer, attempt)
        return answer.output

    async def close(self) -> None:
        for task in filter(None, (self._watcher, *self._polls.values())):
            task.cancel()
        if self._watcher and not self._lost:
            with suppress(Exception):
                await self._ask(self._client.run(tasks.close, self._session))
                # Safe only now that every worker refuses this run's calls.
                await self._ask(free_tokens(self._client, self._token_holders))
        if self._client:
            with suppress(Exception):
                await self._ask(self._client.close())

    def _submit(self, attempt: Attempt) -> Flight:
        if self._lost:
            raise CallError("transient", self._lost, retryable=False)
        request, label = request_for(attempt, self._root), attempt.me.node.worker
        try:
            sealed = cloudpickle.dumps(request)
        except Exception as problem:
            cause = describe_exception(problem)
            raise CallError("args", f"this call can't be sent to a worker ({cause}); give it `worker: local`") from None
        self._count += 1
        token = f"yamldag-{self._session}-{self._count}"
        future = self._client.submit(
            tasks.attempt,
            *(__version__, self._session, token, not request.idempotent, sealed),
            key=token,
            pure=False,
            resources={label: 1} if label else None,
            workers=self._safe_workers(label) if request.hidden or attempt.me.is_sensitive else None,
        )
        self._flights[token] = Flight(token, attempt, future)
        return self._flights[token]

    def _safe_workers(self, label: str | None) -> list[str] | None:
        """Those that a secret may reach; None for all."""
        if self._address.startswith("tls://") and all(each.startswith("tls://") for each in self._roster.labels):
            return None
        near = [each for each in self._roster.able(label) if is_on_this_machine(each)]
        if not (near and is_on_this_machine(self._address)):
            message = (
                "this call holds a secret, which goes to another host over TLS only; use tls://, or `worker: local`"
            )
            raise CallError("policy", message)
        return sorted({address.rpartition(":")[0].partition("://")[2] for address in near})

    async def _recall(self, flight: Flight) -> bool:
        """End a call wherever it is. Gives whether it may have started."""
        with suppress(Exception):
            # Taking its token makes sure that it never will.
            needs_token = not (flight.attempt.idempotent or self._lost)
            if needs_token and (holder := await self._ask(take_token(self._client.scheduler, flight.token))):
                self._token_holders.append(holder)
                return False
            flight.future.release()
            if not (self._lost or flight.is_out_of_reach):
                ending = self._client.run(
                    tasks.end_call, self._session, flight.token, workers=flight.worker and [flight.worker]
                )
                for progress in filter(None, (await self._ask(ending)).values()):
                    flight.take(progress)
        return True

    async def _wait_for_workers(self, labels: Collection[str]) -> str | None:
        deadline = anyio.current_time() + PATIENCE
        while True:
            await self._read_roster()
            problem = next(filter(None, map(self._roster.lack, (*labels, None))), None)
            if not problem or anyio.current_time() > deadline:
                return problem
            await anyio.sleep(WATCH_EVERY / 2)

    async def _read_roster(self) -> None:
        self._roster = Roster((await self._ask(self._client.scheduler.identity(n_workers=-1), SILENCE))["workers"])

    async def _watch(self) -> None:
        """Dask would wait for ever for a label, and for minutes for a worker that has gone silent."""
        while True:
            await anyio.sleep(WATCH_EVERY)
            try:
                if self._flights:
                    await self._look()
            except Exception:
                self._lost = f"the cluster at {self._address} was lost"
                for flight in self._flights.values():
                    flight.lose(self._lost)
                return

    async def _look(self) -> None:
        if self._client.status != "running":
            raise ConnectionError
        await self._read_roster()
        for flight in self._flights.values():
            flight.note_lack(self._roster.lack(flight.attempt.me.node.worker), anyio.current_time(), PATIENCE)
        for worker, keys in (await self._ask(self._client.processing(), SILENCE)).items():
            flights = [self._flights[key] for key in keys if key in self._flights]
            for flight in flights:
                flight.move_to(worker)
            if flights and worker not in self._polls:
                self._polls[worker] = asyncio.ensure_future(self._fetch_logs(worker, flights))

    async def _fetch_logs(self, worker: str, flights: list[Flight]) -> None:
        received = {flight.token: flight.received for flight in flights}
        try:
            asking = self._client.run(tasks.progress, self._session, received, workers=[worker], on_error="ignore")
            news = (await self._ask(asking, SILENCE)).get(worker, {})
            for flight in flights:
                if flight.token in news and flight.token in self._flights:
                    flight.take(news[flight.token])
        except TimeoutError:
            for flight in flights:
                if flight.worker == worker:
                    flight.lose(f"its worker {worker} has not answered for {SILENCE:.0f}s")
        except OSError:
            pass  # Dask tells of a worker that has died.
        finally:
            del self._polls[worker]

    @staticmethod
    async def _ask(question: Awaitable[Any], seconds: float = PATIENCE) -> Any:
        return await asyncio.wait_for(question, seconds)


def _error_of(answer: Answer, attempt: Attempt) -> CallError:
    error = CallError("tool", "")
    vars(error).update(answer.error or {})
    error.args = (error.message,)
    if error.kind == "interrupted" and attempt.idempotent:
        error.kind = "transient"
    return error


def _tls() -> Any:
    """From Dask's own settings."""
    from distributed import Security

    return Security(require_encryption=True)


def _is_news(record: logging.LogRecord) -> bool:
    """The run reports a lost scheduler in its own words, and Dask would add a traceback."""
    return not record.exc_info
