"""One attempt while it is away."""

import asyncio
from typing import Any

from yamldag.core.errors import CallError, describe_exception
from yamldag.executors.messages import Answer, Progress
from yamldag.runtime.call.attempt import Attempt


class Lost(Exception):
    """No answer will come. Only the call's token tells whether it started."""


class Flight:
    def __init__(self, token: str, attempt: Attempt, allowed: tuple[str, ...]) -> None:
        self.token = token
        self.attempt = attempt
        self.label = attempt.me.node.worker
        # The workers that may take it; none for all.
        self.allowed = allowed
        self.worker: str | None = None
        # How many pieces of its log have arrived.
        self.received = 0
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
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
            self._settle(Answer(error=vars(CallError("args", message))))
        except (Exception, asyncio.CancelledError) as problem:
            lost = isinstance(problem, asyncio.CancelledError) or type(problem).__module__.startswith("distributed")
            self.lose(f"the cluster lost this call ({type(problem).__name__ if lost else describe_exception(problem)})")

    def _settle(self, answer: Answer) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def lose(self, why: str) -> None:
        if not self.answer.done():
            self.answer.set_exception(Lost(why))

    def take(self, progress: Progress) -> None:
        first, pieces = progress
        for stream, text in pieces[max(0, self.received - first) :]:
            self.attempt.log(stream, text)
        self.received = max(self.received, first + len(pieces))
