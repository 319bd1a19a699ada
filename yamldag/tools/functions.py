"""`@yamldag.tool`: a Python function as a tool, with its parameters taken from its type hints."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, TypeVar, Unpack, overload

from yamldag.core.durations import parse_duration
from yamldag.core.tool import NO_TIMEOUT, Args, Context, Param, Tool, ToolFunction
from yamldag.core.values import copy_value, normalize
from yamldag.tools.hints import Hint, read_hint
from yamldag.tools.invoking import invoke

F = TypeVar("F", bound=Callable[..., Any])
ATTRIBUTE = "__yamldag_tool__"


class ToolSettings(TypedDict, total=False):
    name: str
    description: str
    idempotent: bool
    timeout: float | str
    retry: int | Mapping[str, Any]
    tags: str | Iterable[str]


@overload
def tool(function: F, /, **settings: Unpack[ToolSettings]) -> F: ...
@overload
def tool(**settings: Unpack[ToolSettings]) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **settings: Unpack[ToolSettings]) -> F | Callable[[F], F]:
    """Mark a plain or async function as a tool, for `load(tools=[...])` or a plug-in. It stays callable as it was.

    A parameter annotated `yamldag.Context` is given the call's context, not an argument.
    """

    def mark(marked: F) -> F:
        setattr(marked, ATTRIBUTE, _describe(marked, **settings))
        return marked

    return mark if function is None else mark(function)


def as_tool(offered: Tool | Callable[..., Any]) -> Tool:
    if isinstance(offered, Tool):
        return offered
    if not callable(offered):
        raise TypeError(f"{offered!r} is not a function or a yamldag.Tool")
    described: Tool | None = getattr(offered, ATTRIBUTE, None)
    if described and inspect.ismethod(offered):
        raise TypeError(f"{described.name} is a method; wrap it in a function, and mark that")
    return described or _describe(offered)


def _describe(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    timeout: float | str | None = None,
    retry: int | Mapping[str, Any] | None = None,
    tags: str | Iterable[str] = (),
) -> Tool:
    annotations = _annotations(function)
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    context_name = next((each.name for each in named if annotations.get(each.name) is Context), None)
    hints = {each.name: read_hint(annotations.get(each.name, Any)) for each in named if each.name != context_name}
    return Tool(
        name or function.__name__,
        (inspect.getdoc(function) or "") if description is None else description,
        _adapt(function, hints, context_name),
        {each.name: _param(each, hints[each.name]) for each in named if each.name in hints},
        idempotent=idempotent,
        open_ended=any(each.kind is each.VAR_KEYWORD for each in parameters),
        timeout=None if timeout is None else NO_TIMEOUT if timeout == "none" else parse_duration(timeout),
        retry=retry,
        tags=(tags,) if isinstance(tags, str) else tuple(tags),
    )


def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError:  # A name that exists only for type checkers says nothing at run time.
        return {name: hint for name, hint in inspect.get_annotations(function).items() if not isinstance(hint, str)}


def _param(parameter: inspect.Parameter, hint: Hint) -> Param:
    if parameter.default is parameter.empty:
        return Param(hint.schema, required=True)
    try:
        # Stated, so that rules judge the value that the function will get.
        return Param({**hint.schema, "default": normalize(parameter.default)})
    except ValueError:
        return Param(hint.schema)


def _adapt(function: Callable[..., Any], hints: Mapping[str, Hint], context_name: str | None) -> ToolFunction:
    converters = {name: hint.convert for name, hint in hints.items() if hint.convert}
    is_async = inspect.iscoroutinefunction(function)

    async def call(args: Args, context: Context) -> Any:
        arguments = copy_value(args) if args else {}
        for name, convert in converters.items():
            if arguments.get(name) is not None:
                arguments[name] = convert(arguments[name])
        if context_name:
            arguments[context_name] = context
        return await invoke(function, arguments, context, is_async)

    return call
