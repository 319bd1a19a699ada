"""Group commits: whatever has gathered since the last write goes into one transaction."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from yamldag.record.database import PATIENCE_SECONDS, JournalError, explained, one, rows_of, to_json, transaction
from yamldag.record.events import Event
from yamldag.record.folder import StateFolder

Change = Callable[[sqlite3.Connection], object]
InThread = Callable[..., Awaitable[Any]]
LOG_DELAY = 0.05
# SQLite refuses a value of a gigabyte, and an event may hold a megabyte.
EVENTS_IN_A_ROW = 200


class Committer:
    """A write that need not reach the disk is made on the spot, which beats a trip to a thread.

    One that must be synced, or that would have to wait for another process, is made in a thread.
    """

    def __init__(
        self, state: StateFolder, connection: sqlite3.Connection, run_number: int, in_thread: InThread
    ) -> None:
        self._state = state
        self._connection = connection
        self._in_thread = in_thread
        self._next_ids = {table: self._next_id(table, run_number) for table in ("events", "logs")}
        self._events: list[Event] = []
        self._logs: list[Event] = []
        self._changes: list[Change] = []
        # Counts of what was added, written, and synced.
        self._added = self._written = self._synced = 0
        self._in_flight: asyncio.Task[None] | None = None
        self._timer: asyncio.Handle | None = None
        self._timer_is_slow = False
        self._patient_and_durable: tuple[bool, bool] | None = None
        self.failure: JournalError | None = None
        self.on_failure: Callable[[JournalError], None] = lambda failure: None

    def add_event(self, event: Event) -> None:
        is_log = event.kind == "log"
        (self._logs if is_log else self._events).append(event)
        self._added += 1
        if self._timer is None or (self._timer_is_slow and not is_log):
            self._write_soon(is_log)

    def add_change(self, change: Change) -> None:
        """It is applied in the same transaction as the events around it."""
        self._changes.append(change)
        self._added += 1

    async def commit(self, durable: bool, in_company: bool = False) -> None:
        """Raises JournalError. After one failure, every commit fails until `last_try`."""
        target = self._added
        if in_company:
            await asyncio.sleep(0)
        while self.failure or (self._synced if durable else self._written) < target:
            if self.failure:
                raise self.failure
            if self._in_flight:
                await asyncio.shield(self._in_flight)
            else:
                self._begin_write(durable)

    def fail(self, failure: JournalError) -> NoReturn:
        self.failure = failure
        self.on_failure(failure)
        raise failure

    async def last_try(self) -> None:
        """Sync all that is left, even after a failure: there may be room again."""
        await self.settle_down()
        self.failure = None
        await self.commit(durable=True)

    async def settle_down(self) -> None:
        """Leave no write under way or planned."""
        while self._in_flight:
            await self._in_flight
        if self._timer:
            self._timer.cancel()

    def _write_soon(self, slowly: bool) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(LOG_DELAY, self._on_timer) if slowly else loop.call_soon(self._on_timer)
        self._timer_is_slow = slowly

    def _on_timer(self) -> None:
        self._timer = None
        if self._written < self._added and not (self._in_flight or self.failure):
            self._begin_write(durable=False)

    def _begin_write(self, durable: bool) -> None:
        if not durable:
            try:
                self._write(self._events, self._logs, self._changes, patient=False, durable=False)
            except (sqlite3.Error, OSError):
                pass  # The thread tries again, and says what is wrong.
            else:
                self._events, self._logs, self._changes, self._written = [], [], [], self._added
                return
        self._in_flight = asyncio.ensure_future(self._write_in_thread(durable))

    async def _write_in_thread(self, durable: bool) -> None:
        events, logs, changes, added = self._events[:], self._logs[:], self._changes[:], self._added
        try:
            with explained(self._state):
                await self._in_thread(self._write, events, logs, changes, True, durable)
        except JournalError as failure:
            self.failure = failure
            self.on_failure(failure)
        else:
            del self._events[: len(events)], self._logs[: len(logs)], self._changes[: len(changes)]
            self._written, self._synced = added, added if durable else self._synced
            if self._written < self._added:
                self._write_soon(slowly=False)
        finally:
            self._in_flight = None

    def _write(
        self, events: list[Event], logs: list[Event], changes: list[Change], patient: bool, durable: bool
    ) -> None:
        connection = self._connection
        if self._patient_and_durable != (patient, durable):
            connection.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000 * patient}")
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._patient_and_durable = (patient, durable)
        if not (logs or changes) and len(events) <= EVENTS_IN_A_ROW:
            self._insert("events", events)
            return
        with transaction(connection):
            if durable and not events:
                # Only a commit that writes is synced, and a change may write nothing.
                self._insert("events", [])
            for table, batch in (("events", events), ("logs", logs)):
                for start in range(0, len(batch), EVENTS_IN_A_ROW):
                    self._insert(table, batch[start : start + EVENTS_IN_A_ROW])
            for change in changes:
                change(connection)

    def _insert(self, table: str, events: list[Event]) -> None:
        self._connection.execute(f"INSERT INTO {table} VALUES (?, ?)", (self._next_ids[table], to_json(events)))
        self._next_ids[table] += 1

    def _next_id(self, table: str, run_number: int) -> int:
        first, last = rows_of(run_number)
        latest = one(self._connection, f"SELECT max(id) FROM {table} WHERE id BETWEEN ? AND ?", first, last)[0]
        return first if latest is None else int(latest) + 1
