"""Watches a run's calls while they are away: it fetches their logs, and notices the losses that Dask would not."""

import asyncio
from contextlib import suppress

from yamldag.executors import tasks
from yamldag.executors.flights import Flight
from yamldag.executors.link import SILENCE, Link, ask
from yamldag.executors.roster import Roster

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
                flight.lose(tasks.WORKER_LOST)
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
        asking = asyncio.ensure_future(self._link.run_on(worker, tasks.progress_of_calls, self._session, received))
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
                return bool(await ask(self._link.ask_nanny(worker, tasks.is_worker_awake)))
        return False
