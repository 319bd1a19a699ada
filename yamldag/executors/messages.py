"""What crosses between a run and a worker."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from yamldag.core.tool import Args, Stream, ToolFunction

LogPiece = tuple[Stream, str]


class Request(NamedTuple):
    function: ToolFunction | str
    args: Args
    key: str
    idempotent: bool
    timeout: float
    # The call's folder and the project's root, on the run's machine.
    folder: str
    root: str
    scratch: str
    variables: Mapping[str, str]
    returns: Mapping[str, Any] | None
    # The secrets that stand in the request, and no others.
    hidden: list[str]


class Progress(NamedTuple):
    """The pieces of a call's log from number `first` on. They are sent until the run says that it has them."""

    first: int
    pieces: list[LogPiece]


class Answer(NamedTuple):
    output: Any = None
    # The attributes of a CallError.
    error: dict[str, Any] | None = None
    progress: Progress = Progress(0, [])
    # Under which the start token was taken.
    holder: str | None = None
    # How long it ran, which leaves out its time in the cluster's queue.
    seconds: float = 0.0
