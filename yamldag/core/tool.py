"""The interface between the runner and a tool. Built-ins and plug-ins get the same one."""

import math
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, cast

from yamldag.core.diagnostics import closest
from yamldag.core.errors import CallError
from yamldag.core.numbers import to_floats

# What the rest of yamldag asks of a language model.


Turn = tuple[Literal["user", "assistant"], str]


class Prompt(NamedTuple):
    system: str
    turns: Sequence[Turn]
    # JSON Schema that the answer should fit. A provider may enforce less of it, or none, so check the answer.
    schema: Mapping[str, Any] | None = None
    # The node's or the planner's `model`.
    model: str | None = None
    # The longest answer, with the model's thinking. None leaves it to the provider's client.
    max_tokens: int | None = None

    def as_arguments(self, model: str | None) -> dict[str, str]:
        """What rules see of it: the arguments of a call of `llm` that sends the same text."""
        arguments = {"prompt": "\n\n".join(text for _, text in self.turns), "system": self.system}
        return {**arguments, "model": model} if model else arguments


# One attempt, with no retry: gives the answer's text, or raises CallError. Secrets in the prompt are masked, and the
# tokens are recorded and counted against the run's `max_tokens`.
AskModel = Callable[[Prompt], Awaitable[str]]

PROVIDERS = ("openai", "anthropic")
PROVIDER_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
MODEL_HINT = "write openai:NAME, for any OpenAI-compatible server too, or anthropic:NAME"


def is_model_name(text: str) -> bool:
    provider, _, name = text.partition(":")
    return provider in PROVIDERS and name.split() == [name]


T = TypeVar("T")
Args = dict[str, Any]
Stream = Literal["stdout", "stderr"]
# `stream` is text for an argument that takes a large value as a `Blob`, unread. `literal` takes no reference.
SyntaxName = Literal[
    "text", "stream", "literal", "shell", "sql", "url", "path", "html", "template", "template_file", "condition"
]
NO_TIMEOUT = math.inf


class Context(Protocol):
    """What a tool may ask of the run, for one attempt."""

    @property
    def key(self) -> str:
        """`this.key`: the same across retries and resumes."""

    @property
    def idempotent(self) -> bool: ...

    @property
    def folder(self) -> Path:
        """Where relative paths and processes start."""

    @property
    def env(self) -> Mapping[str, str]:
        """The whole environment for a process."""

    @property
    def returns(self) -> Mapping[str, Any] | None:
        """The `returns` that the tool's own output must fit, if the node or a named tool gives one."""

    def log(self, stream: Stream, text: str) -> None:
        """Add text, cut anywhere, to the node's log. Call it on the event loop."""

    def mask(self, text: str) -> str:
        """Hide secrets. Needed only before text is cut short, since half a secret can't be recognised later."""

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        """Run blocking work. When the attempt is cut off, the thread is abandoned and never delays the exit."""

    async def ask_model(self, prompt: Prompt) -> str:
        """One request to the run's model; see `AskModel`."""

    async def shared(self, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """The run's one instance of a resource: opened at first use, closed by another task at the run's end."""


ToolFunction = Callable[[Args, Context], Awaitable[Any]]


def with_floats(function: ToolFunction) -> ToolFunction:
    """For a user's own `Tool`, which has no type hints that could ask for decimals."""
    return partial(_call_with_floats, function)


async def _call_with_floats(function: ToolFunction, args: Args, context: Context) -> Any:
    return await function(to_floats(args), context_with_floats(context))


def context_with_floats(context: Context) -> Context:
    """For a user's code, which gets floats in `returns` as it does in its arguments."""
    return context if context.returns is None else cast(Context, _FloatContext(context))


class _FloatContext:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.returns = to_floats(context.returns)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


@dataclass(frozen=True, slots=True)
class Param:
    """One argument of a tool. `schema` is JSON Schema, and holds the description and any default."""

    schema: Mapping[str, Any]
    required: bool = False
    # How references are bound into the argument's text.
    syntax: SyntaxName = "text"


@dataclass(frozen=True, slots=True)
class Tool:
    """A light description of a tool. `function` may be `module:name`, which is imported at the first call.

    `settle` and a callable `idempotent` also run during validation, where an argument with a reference is `UNKNOWN`.
    """

    name: str
    description: str
    function: ToolFunction | str | None
    params: Mapping[str, Param] = field(default_factory=dict)
    idempotent: bool | Callable[[Args], bool] = False
    # Fills in and checks what one argument's schema can't say alone. Raises CallError("args", ...).
    settle: Callable[[Args], None] | None = None
    # Whether it takes arguments beyond `params`.
    open_ended: bool = False
    returns: Mapping[str, Any] | None = None
    # Set by the tool's author, these beat a workflow's `defaults`; `default_timeout` does not.
    timeout: float | None = None
    retry: int | Mapping[str, Any] | None = None
    default_timeout: float = 6 * 3600
    tags: tuple[str, ...] = ()
    # Whether a call stays in this process and writes no file, so that a workflow test needs no mock for it.
    contained: bool | Callable[[Args], bool] = False
    # Whether it stays on the run's machine when there is an executor, as do all that are `contained` or ask a model.
    local: bool = False
    # Whether the output only restates the arguments, and so is as sensitive as they are.
    restates: bool = False
    # Whether its arguments go to a model, whose name is in `model`. They may hold no secret, and the output varies.
    asks_model: bool = False
    # Where the output is an envelope, the key that holds the data: `parse` and `sensitive` act on that.
    payload: str | None = None
    # Set where the runner itself carries out the call, holding no slot.
    role: Literal["workflow", "approval", "agent"] | None = None
    # How many files, pipes and connections a call holds open. Calls wait for room under the process's limit.
    open_files: int | Callable[[Args], int] = 0

    @property
    def foreign(self) -> bool:
        """Whether it runs other code than yamldag's in this process."""
        return self.name == "python" or not (
            self.role or (isinstance(self.function, str) and self.function.startswith("yamldag."))
        )


# How a Python function is named in a workflow: `module:function` or `file.py:function`.


def split_call(call: str) -> tuple[str, str]:
    """The module or file, and the function. Raises CallError."""
    source, _, name = (part.strip() for part in call.rpartition(":"))
    if not source or not all(map(str.isidentifier, name.split("."))):
        example = ":".join(call.rsplit(".", 1)) if re.fullmatch(r"[\w.]+\.(?!py$)\w+", call) else "tasks.py:main"
        raise CallError("args", f"'{call}' is not module:function or file.py:function; write it like {example}")
    if not source.endswith(".py") and ("/" in source or source.startswith(".")):
        raise CallError("args", f"can't import '{source}': it is no module's name; end a file's name with .py")
    return source, name


def missing_file_hint(path: Path) -> str:
    with suppress(OSError, ValueError):
        if near := closest(path.name, [name for name in sorted(os.listdir(path.parent)) if name.endswith(".py")]):
            return f"did you mean '{near}'?"
    return "a path starts from the folder of the workflow"
