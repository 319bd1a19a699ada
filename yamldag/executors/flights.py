"""One attempt while it is away."""

import asyncio
from typing import Any

from yamldag.calls.attempt import Attempt
from yamldag.core.errors import CallError, describe_exception
from yamldag.executors.messages import Answer, Progress


class Flight:
    def __init__(self, token: str, attempt: Attempt, future: Any) -> None:
        self.token = token
        self.attempt = attempt
        self.future = future
        self.worker: str | None = None
        # How many pieces of its log have arrived.
        self.received = 0
        self.is_out_of_reach = False
        self._unserved_since: float | None = None
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        fetching = asyncio.ensure_future(self._fetch())
        self.answer.add_done_callback(lambda _: fetching.cancel())

    async def _fetch(self) -> None:
        try:
            answer = Answer(*await self.future)
        except (Exception, asyncio.CancelledError) as problem:
            lost = isinstance(problem, asyncio.CancelledError) or type(problem).__module__.startswith("distributed")
            self.lose(f"the cluster lost this call ({type(problem).__name__ if lost else describe_exception(problem)})")
        else:
            if not self.answer.done():
                self.answer.set_result(answer)

    def lose(self, why: str) -> None:
        """An idempotent call is then tried again, and any other is in doubt unless it never started."""
        if not self.answer.done():
            self.is_out_of_reach = True
            self.answer.set_exception(CallError("transient" if self.attempt.idempotent else "interrupted", why))

    def note_lack(self, lack: str | None, now: float, patience: float) -> None:
        self._unserved_since = (self._unserved_since or now) if lack else None
        if lack and self._unserved_since and now - self._unserved_since > patience:
            self.lose(lack)

    def move_to(self, worker: str) -> None:
        if self.worker not in (None, worker):
            self.received = 0
        self.worker = worker

    def take(self, progress: Progress) -> None:
        first, pieces = progress
        for stream, text in pieces[max(0, self.received - first) :]:
            self.attempt.log(stream, text)
        self.received = max(self.received, first + len(pieces))
