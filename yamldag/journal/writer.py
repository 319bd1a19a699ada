"""The journal as the owner of one run sees it."""

import sqlite3
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.events import Event
from yamldag.core.json_text import read_json
from yamldag.core.keeping import Holder
from yamldag.core.numbers import to_floats
from yamldag.journal import keys, scheduled
from yamldag.journal.commits import Committer, InThread
from yamldag.journal.database import CANCEL, JournalError, connect, explained, one, storable, to_json, transaction
from yamldag.journal.folder import StateFolder
from yamldag.journal.locks import Lock
from yamldag.secrets import Packed

RUNS_TO_LEARN_FROM = 3


class Writer:
    """Making and closing one block, so both belong in a thread. The caller holds the run's lock."""

    def __init__(self, state: StateFolder, head: Mapping[str, str], origin: Any, in_thread: InThread) -> None:
        self._state = state
        self._run_id = head["run_id"]
        self._identity = storable(head["identity"])
        # Node to the `once` key that it holds.
        self._claims: dict[str, str] = {}
        self._last_request = 0
        self._connections: list[sqlite3.Connection] = []
        try:
            with explained(state):
                # The second is for reading on the event loop while a commit is in its thread.
                self._connections += [connect(state)]
                self._connections += [connect(state)]
                self._number = self._register(self._connections[0], head, origin)
                self.commits = Committer(state, self._connections[0], self._number, in_thread)
        except BaseException:
            self.close()
            raise
        self._reading = self._connections[1]

    def close(self) -> None:
        for connection in self._connections:
            with suppress(sqlite3.Error):
                connection.close()

    def _register(self, connection: sqlite3.Connection, head: Mapping[str, str], origin: Any) -> int:
        connection.execute("PRAGMA synchronous = NORMAL")
        facts = (self._run_id, storable(head["workflow"]), self._identity, head["started"])
        with transaction(connection):
            connection.execute(
                "INSERT INTO runs (id, workflow, identity, started, status, touched) "
                "VALUES (?, ?, ?, ?, 'running', ?) "
                "ON CONFLICT (id) DO UPDATE "
                "SET status = 'running', touched = excluded.touched, error = NULL, wall = NULL",
                (*facts, time.time()),
            )
            number: int = one(connection, "SELECT number FROM runs WHERE id = ?", self._run_id)[0]
            connection.execute("INSERT OR IGNORE INTO origins VALUES (?, ?)", (number, to_json(origin)))
            connection.execute("DELETE FROM requests WHERE run = ? AND ticket = ?", (number, CANCEL))
            if "scheduled" in head:
                scheduled.mark(connection, head, "started")
        return number

    def replace_origin(self, origin: Any) -> None:
        """In one transaction with the event that says what the change undoes."""
        row = (self._number, to_json(origin))
        self.commits.add_change(lambda connection: connection.execute("REPLACE INTO origins VALUES (?, ?)", row))

    def add(self, event: Event) -> None:
        self.commits.add_event(event)
        if event.node in self._claims:
            self._follow_claim(event, event.node)

    async def commit(self, durable: bool, in_company: bool = False) -> None:
        try:
            await self.commits.commit(durable, in_company)
        except JournalError as failure:
            raise CallError("interrupted", f"not started: {failure}", maybe_done=False, retryable=False) from None

    async def end(self, status: str, wall: float, error: str | None, in_doubt: bool, summary: Any) -> None:
        """Raises JournalError."""

        def change(connection: sqlite3.Connection) -> None:
            connection.execute(
                "UPDATE runs SET status = ?, wall = ?, error = ?, in_doubt = ?, touched = ? WHERE number = ?",
                (status, wall, storable(error), in_doubt, time.time(), self._number),
            )
            connection.execute("REPLACE INTO summaries VALUES (?, ?)", (self._number, to_json(summary)))

        self.commits.add_change(change)
        await self.commits.last_try()

    def recent_summaries(self) -> list[Any]:
        query = "SELECT nodes FROM runs JOIN summaries ON run = number WHERE identity = ? ORDER BY number DESC LIMIT ?"
        with explained(self._state):
            return [
                to_floats(read_json(text, check=False))
                for (text,) in self._reading.execute(query, (self._identity, RUNS_TO_LEARN_FROM))
            ]

    def new_requests(self) -> dict[str, Any]:
        """Ticket to answer: what people have recorded for this run since the last look."""
        query = "SELECT id, ticket, answer FROM requests WHERE run = ? AND id > ?"
        with suppress(sqlite3.Error):  # A journal that is really broken shows at the next commit.
            rows = self._reading.execute(query, (self._number, self._last_request)).fetchall()
            self._last_request = max((row[0] for row in rows), default=self._last_request)
            return {ticket: to_floats(read_json(answer, check=False)) for _, ticket, answer in rows}
        return {}

    def record_answer(self, ticket: str, answer: Any) -> None:
        row = (self._number, ticket, to_json(answer))
        query = "REPLACE INTO requests (run, ticket, answer) VALUES (?, ?, ?)"
        self.commits.add_change(lambda connection: connection.execute(query, row))

    def holder(self, key: str) -> Holder | None:
        with suppress(sqlite3.Error):  # The claim that follows decides.
            return keys.holder_of(self._reading, self._state, key)
        return None

    async def claim(self, key: str, node: str, overrule: bool) -> Holder | None:
        answers: list[Holder | None] = []

        def change(connection: sqlite3.Connection) -> None:
            self._claims.pop(node, None)
            is_live = partial(self._is_live, key)
            answers.append(keys.claim(connection, self._state, key, self._run_id, node, overrule, is_live))
            if answers[-1] is None:
                self._claims[node] = key

        self.commits.add_change(change)
        await self.commit(durable=False)
        return answers[-1]

    def settle(self, key: str, node: str, output: Packed) -> None:
        self.commits.add_change(
            lambda connection: keys.finish(connection, self._state, key, self._run_id, node, output)
        )

    def recall(self, key: str) -> tuple[float, Any] | None:
        with suppress(sqlite3.Error):
            return keys.recall(self._reading, self._state, key)
        return None

    def remember(self, key: str, packed: Any, seconds: float) -> None:
        self.commits.add_change(lambda connection: keys.remember(connection, self._state, key, packed, seconds))

    def _is_live(self, key: str, holder: Holder) -> bool:
        if holder.run_id == self._run_id:
            return self._claims.get(holder.node) == key
        return Lock(self._state, holder.run_id).is_held()

    def _follow_claim(self, event: Event, node: str) -> None:
        """A key's state changes in the same transaction as the event that changes it."""
        key, data = self._claims[node], event.data
        if event.kind == "started" and ("effect" in data or "once" in data):
            self._move(key, "open")
        elif event.kind == "retrying":
            self._move(key, "claimed")
        elif event.kind == "ended":
            if data["status"] == "success" or "delivered" in data:
                self.settle(key, node, Packed(data["output"], data.get("recipe")))
            elif not data.get("error", {}).get("in_doubt"):
                self._move(key, None)
            # Dropped in its turn, so that a claim queued before this end still finds the key in use.
            self.commits.add_change(lambda _: self._claims.pop(node, None))

    def _move(self, key: str, state: str | None) -> None:
        self.commits.add_change(lambda connection: keys.move(connection, key, state))
