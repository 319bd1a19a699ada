"""The connection to a Dask scheduler."""

import asyncio
import logging
import operator
import pkgutil
import threading
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import dask.config
from dask.task_spec import Task
from distributed import Client, Security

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
