"""Sends a run's attempts to a Dask cluster, and turns what comes back into an output or an error."""

import asyncio
import importlib.metadata
import io
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import cloudpickle

from yamldag.core import __version__
from yamldag.core.errors import CallError, Refused, describe_exception
from yamldag.core.numbers import is_number, number_text
from yamldag.core.time import format_duration, parse_duration
from yamldag.core.values import ParameterizedText
from yamldag.executors import worker
from yamldag.executors.messages import RemoteRequest, RemoteResult, free_tokens, take_token
from yamldag.executors.monitor import Flight, Link, Lookout, Lost, ask, keeps_secrets, version_problem
from yamldag.record.events import NOTICE
from yamldag.runtime.call.attempt import Attempt
from yamldag.runtime.call.identity import variables_in_script
from yamldag.runtime.outcome import read_blob

# From an attempt to the request that leaves this machine.


# These describe a machine, so each has its own.
MACHINES_OWN = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "TMPDIR", "HOSTNAME", "SHLVL", "_"}
)


def request_for(attempt: Attempt, root: Path) -> RemoteRequest:
    """Of the caller's environment, only the variables that the script names go along."""
    call, vault = attempt.call, attempt.node_run.vault
    assert call.tool.function
    named = {
        name: value
        for name, value in variables_in_script(call).items()
        if value is not None and name not in MACHINES_OWN
    }
    args = {name: read_blob(value) for name, value in call.args.items()}
    variables = {**named, **attempt.variables}
    texts = _texts([args, variables]) if vault else ()
    hidden = list({text[hit.start : hit.end]: None for text in texts for span in vault.find(text) for hit in span})
    folder = str(call.folder)
    return RemoteRequest(
        call.tool.function,
        args,
        call.key,
        call.idempotent,
        call.timeout,
        folder,
        str(root),
        attempt.node_run.run.config.names["run"]["dir"],
        variables,
        attempt.returns,
        hidden,
    )


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, ParameterizedText):
            pending += [str(value), value.data]
        elif isinstance(value, bytes):
            yield value.decode(errors="surrogateescape")
        else:
            yield number_text(value) if is_number(value) else str(value)


TASK = f"{worker.__name__}:{worker.attempt.__name__}"
# How often an attempt is sent, as long as it is lost before it starts.
SENDINGS = 5
# A graph costs the scheduler far more than a task does, so calls that are ready this close together share one.
BOARDING = 0.002
# The default `worker_timeout`, in seconds.
WORKER_TIMEOUT = 60


class Cluster:
    def __init__(
        self, address: str, run_id: str, root: Path, settings: Mapping[str, Any], say: Callable[[str], None]
    ) -> None:
        # A resume is another session, since workers refuse the calls of one that has closed.
        self._session = f"{run_id}-{os.urandom(4).hex()}"
        self._root = root
        self._worker_timeout = parse_duration(settings.get("worker_timeout", WORKER_TIMEOUT))
        self._say = say
        # The labels for which the user has been told that the run is waiting.
        self._awaited: set[str | None] = set()
        self._link = Link(address)
        self._lookout = Lookout(self._link, self._session)
        # Dask starts a graph's tasks from the last key to the first.
        self._numbers = itertools.count(10**12 - 1, -1)
        self._boarding: dict[Flight, bytes] = {}
        self._token_holders: list[str] = []
        self._is_connected = False

    async def connect(self, labels: Collection[str]) -> None:
        """Raises Refused."""
        address = self._link.address
        try:
            await self._link.open()
            await self._lookout.start()
            problem = await self._wait_for_workers([*labels, None], self._say) or await self._version_problem()
        except Exception as failure:
            hint = "is `dask scheduler` running there, and does it use TLS if and only if the address does?"
            raise Refused(
                f"the cluster at {address} can't be reached ({str(failure) or 'no answer'}); {hint}"
            ) from None
        if problem:
            raise Refused(f"{address}: {problem}")
        self._is_connected = True

    async def call(self, attempt: Attempt) -> Any:
        # The worker keeps the timeout, since time in the cluster's queue does not count.
        attempt.deadline, attempt.started = float("inf"), None
        answer = await self._send_until_started(attempt, request_for(attempt, self._root))
        attempt.started = anyio.current_time() - answer.seconds
        if answer.holder:
            self._token_holders.append(answer.holder)
        if answer.error:
            raise _error_of(answer.error, attempt)
        return answer.output

    async def close(self) -> None:
        self._lookout.stop()
        if self._is_connected and not (self._lookout.lost or self._lookout.roster.silent):
            with suppress(Exception):
                await ask(self._link.client.run(worker.close, self._session))
                # Safe only now that every worker refuses this run's calls.
                await ask(free_tokens(self._link.client, self._token_holders))
        await self._link.close()

    async def _version_problem(self) -> str | None:
        """A worker that is too busy to say, or that joins later, checks its version at each call."""
        with suppress(TimeoutError):
            asking = self._link.client.run(importlib.metadata.version, "yamldag", on_error="return")
            return version_problem(await ask(asking))
        return None

    async def _wait_for_workers(self, labels: list[str | None], say: Callable[[str], None]) -> str | None:
        """Waits until each label has a worker, where None stands for any. Returns why it gave up, if it did.

        An adaptive cluster starts workers only for tasks, so an empty task is submitted for each missing label.
        The call itself can't go yet: one that holds a secret is sent only to workers that have been checked.
        """
        lookout, roster = self._lookout, self._lookout.roster
        if lookout.lost or all(map(roster.able, labels)):
            return lookout.lost
        limit, deadline = format_duration(self._worker_timeout), anyio.current_time() + self._worker_timeout
        placeholders: dict[str | None, Any] = {}
        try:
            while not lookout.lost:
                missing = [label for label in labels if not roster.able(label)]
                if not missing:
                    self._awaited.difference_update(labels)
                    return None
                if anyio.current_time() >= deadline:
                    fix = "if workers take longer to start, raise worker_timeout in yamldag.yaml"
                    return f"after {limit}, {roster.lack(missing[0])}; {fix}"
                if missing[0] not in self._awaited:
                    self._awaited.update(missing)
                    say(
                        f"waiting up to {limit} for a worker"
                        + (f" with the label '{missing[0]}'" if missing[0] else "")
                    )
                for label in set(missing) - placeholders.keys():
                    with suppress(Exception):  # The monitor reports a lost scheduler.
                        task: dict[str, tuple[Any, ...]] = {f"yamldag-{self._session}-{next(self._numbers)}": ()}
                        [placeholders[label]] = self._link.submit("builtins:bool", task, label, ())
                await anyio.sleep(0.1)
            return lookout.lost
        finally:
            for future in placeholders.values():
                future.release()

    async def _send_until_started(self, attempt: Attempt, request: RemoteRequest) -> RemoteResult:
        sealed = _sealed(request)
        for _ in range(SENDINGS):
            if lack := await self._wait_for_workers([attempt.node_run.node.worker], partial(_notify, attempt)):
                raise CallError("transient", lack, retryable=False if self._lookout.lost else None)
            token = f"yamldag-{self._session}-{next(self._numbers)}"
            try:
                return await self._fly(Flight(token, attempt, self._allowed_workers(attempt, request)), sealed)
            except Lost as loss:
                why = str(loss)
                if attempt.started is not None:
                    seconds = anyio.current_time() - attempt.started
                    return RemoteResult(error=vars(CallError("interrupted", why)), seconds=seconds)
        raise CallError("transient", why)

    def _allowed_workers(self, attempt: Attempt, request: RemoteRequest) -> tuple[str, ...]:
        """Empty for all. A secret's are named one by one, so that no late worker gets it unchecked."""
        roster, label = self._lookout.roster, attempt.node_run.node.worker
        if not (request.hidden or attempt.node_run.is_sensitive):
            return tuple(roster.able(label)) if roster.silent else ()
        if keeps_secrets(self._link.address) and (safe := tuple(filter(keeps_secrets, roster.able(label)))):
            return safe
        fix = "use tls://, or `worker: local`"
        raise CallError("policy", f"this call holds a secret, which goes to another host over TLS only; {fix}")

    async def _fly(self, flight: Flight, sealed: bytes) -> RemoteResult:
        """Without an answer, it sets the attempt's `started` if the call may have begun."""
        sent = anyio.current_time()
        if not self._boarding:
            asyncio.get_running_loop().call_later(BOARDING, self._submit)
        self._boarding[flight] = sealed
        self._lookout.flights[flight.token] = flight
        try:
            answer = await flight.answer
        except (Lost, asyncio.CancelledError) as problem:
            flight.attempt.started = sent
            with anyio.CancelScope(shield=True):
                if await self._forestall(flight):
                    flight.attempt.started = None
                elif not isinstance(problem, Lost):
                    await self._end(flight)
            raise
        finally:
            del self._lookout.flights[flight.token]
            flight.release()
        flight.take(answer.progress)
        return answer

    def _submit(self) -> None:
        boarding, self._boarding = self._boarding, {}
        groups = defaultdict(list)
        for flight in boarding:
            if not flight.answer.done():
                groups[flight.label, flight.allowed].append(flight)
        for (label, allowed), flights in groups.items():
            calls = {
                each.token: (__version__, self._session, each.token, io.BytesIO(boarding[each])) for each in flights
            }
            try:
                for flight, future in zip(flights, self._link.submit(TASK, calls, label, allowed), strict=True):
                    flight.follow(future)
            except Exception as problem:
                for flight in flights:
                    flight.lose(f"the cluster did not take this call ({describe_exception(problem)})")

    async def _forestall(self, flight: Flight) -> bool:
        """Gives whether it has not started, and now never will. The token stays taken, for a worker may wake late."""
        with suppress(Exception):
            return not self._lookout.lost and bool(await ask(take_token(self._link.client.scheduler, flight.token)))
        return False

    async def _end(self, flight: Flight) -> None:
        """Waits until its processes are gone."""
        flight.release()
        if self._lookout.lost:
            return
        end = partial(self._link.client.run, worker.end_call, self._session, flight.token, on_error="ignore")
        # Dask may have moved the call since it was last seen, and then every worker is asked.
        for workers in ([flight.worker], None) if flight.worker else (None,):
            with suppress(Exception):
                if progress := next(filter(None, (await ask(end(workers=workers))).values()), None):
                    flight.take(progress)
                    return


def _notify(attempt: Attempt, message: str) -> None:
    attempt.node_run.run.emit(None, NOTICE({"message": message}))


def _sealed(request: RemoteRequest) -> bytes:
    try:
        return bytes(cloudpickle.dumps(request))
    except Exception as problem:
        cause = describe_exception(problem)
        raise CallError("args", f"this call can't be sent to a worker ({cause}); give it `worker: local`") from None


def _error_of(attributes: dict[str, Any], attempt: Attempt) -> CallError:
    error = CallError("tool", attributes["message"])
    vars(error).update(attributes)
    if error.kind == "interrupted" and attempt.idempotent:
        error.kind = "transient"
    return error
