"""The tools that the server offers, and their answers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from yamldag.runtime.session import Session

# Sends the host a progress notification with this message.
ReportProgress = Callable[[str], Awaitable[None]]


class Answer(NamedTuple):
    data: dict[str, Any]
    is_error: bool = False


class Offer(NamedTuple):
    name: str
    description: str
    schema: Mapping[str, Any]
    # Gives the answer, a run for the server to start, or the id of one to wait for. Raises Refused.
    call: Callable[[Mapping[str, Any]], Awaitable[Answer | Session | str]]
    read_only: bool = False
