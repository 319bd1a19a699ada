"""Turns users' functions and plug-ins into tools. A function's type hints become the tool's parameters."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, cast, overload

from yamldag.core.diagnostics import suggest
from yamldag.core.errors import CallError, Refused, describe_exception
from yamldag.core.numbers import to_floats
from yamldag.core.time import parse_duration
from yamldag.core.tool import NO_TIMEOUT, Args, Context, Param, Tool, ToolFunction, context_with_floats, with_floats
from yamldag.core.values import normalize
from yamldag.tools.hints import Converter, Hint, converted, number_converter, read_hint, resolve_annotation
from yamldag.tools.invoking import by_keyword, invoke

F = TypeVar("F", bound=Callable[..., Any])
ATTRIBUTE = "__yamldag_tool__"
ENTRY_POINT_GROUP = "yamldag.tools"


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
    """Mark a function, a method or any callable as a tool, for `load(tools=[...])` or a plug-in. It stays callable.

    A parameter annotated `yamldag.Context` is given the call's context, not an argument.
    """
    for name in settings.keys() - ToolSettings.__annotations__.keys():
        raise TypeError(f"tool() has no setting '{name}'; {suggest(name, ToolSettings.__annotations__, 'settings')}")

    def mark(marked: F) -> F:
        if not callable(marked):
            raise TypeError(f"tool() marks a function, not {marked!r}; to give a name, write tool(name=...)")
        # A bound method takes no attribute, and a second mark must not undo the first.
        takes_attributes = isinstance(getattr(marked, "__dict__", None), dict) and not inspect.ismethod(marked)
        target = marked if takes_attributes and not hasattr(marked, ATTRIBUTE) else cast(F, partial(marked))
        setattr(target, ATTRIBUTE, settings)
        return target

    return mark if function is None else mark(function)


def as_tool(definition: Tool | Callable[..., Any]) -> Tool:
    """Converts a function to a `Tool`. Hints are read this late so that methods are bound and all names defined."""
    if isinstance(definition, Tool):
        params = {name: replace(each, schema=normalize(each.schema)) for name, each in definition.params.items()}
        function = with_floats(definition.function) if callable(definition.function) else definition.function
        tool = replace(definition, function=function, params=params)
        return _with_float_callbacks(tool) if tool.foreign else tool
    if not callable(definition):
        raise TypeError(f"{definition!r} is not a function or a yamldag.Tool")
    return _from_function(definition, **getattr(definition, ATTRIBUTE, {}))


def _with_float_callbacks(tool: Tool) -> Tool:
    rules = {name: getattr(tool, name) for name in ("idempotent", "contained", "open_files")}
    wrapped: dict[str, Any] = {name: partial(_call_with_floats, rule) for name, rule in rules.items() if callable(rule)}
    return replace(tool, settle=partial(_settle_with_floats, tool.settle) if tool.settle else None, **wrapped)


def _call_with_floats(rule: Callable[[Args], Any], args: Args) -> Any:
    return rule(_FloatArgs(args))


class _FloatArgs(dict[str, Any]):
    """Reads each argument from the original, since validation tracks which ones a callback reads."""

    def __init__(self, args: Args) -> None:
        super().__init__(to_floats(dict(args)))
        self._args = args

    def __getitem__(self, name: str) -> Any:
        return to_floats(self._args[name])

    def get(self, name: str, default: Any = None) -> Any:
        return to_floats(self._args.get(name, default))


def _settle_with_floats(settle: Callable[[Args], None], args: Args) -> None:
    """Calls `settle` with floats. Arguments that it does not change keep their exact numbers."""
    settled = to_floats(args)
    settle(settled)
    for name in args.keys() - settled.keys():
        del args[name]
    for name, value in settled.items():
        if name not in args or value != to_floats(args[name]):
            # An argument that is unknown during validation is not a JSON value.
            args[name] = value
            with suppress(ValueError):
                args[name] = normalize(value)


def _from_function(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    timeout: float | str | None = None,
    retry: int | Mapping[str, Any] | None = None,
    tags: str | Iterable[str] = (),
) -> Tool:
    origin, fixed = _unwrap_partials(function)
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name not in fixed]
    named = {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    annotations = {key: resolve_annotation(each.annotation, origin) for key, each in named.items()}
    context_name = next((key for key, each in annotations.items() if each in (Context, Context | None)), None)
    hints = {key: read_hint(each) for key, each in annotations.items() if key != context_name}
    params = {key: _param(named[key], hint) for key, hint in hints.items()}
    converters = {
        key: _converter(named[key], params[key], hint, number_converter(annotations[key]))
        for key, hint in hints.items()
    }
    return Tool(
        name or _name_of(origin),
        (inspect.getdoc(origin) or "") if description is None else description,
        _adapt(function, signature, converters, context_name),
        params,
        idempotent=idempotent,
        open_ended=any(each.kind is each.VAR_KEYWORD for each in parameters),
        timeout=None if timeout is None else NO_TIMEOUT if timeout == "none" else parse_duration(timeout),
        retry=retry,
        tags=(tags,) if isinstance(tags, str) else tuple(tags),
    )


def _unwrap_partials(function: Callable[..., Any]) -> tuple[Callable[..., Any], set[str]]:
    """Returns the function inside any partials, and the keywords that they bind, which a workflow can't set."""
    fixed: set[str] = set()
    while isinstance(function, partial):
        fixed.update(function.keywords)
        function = function.func
    return function, fixed


def _name_of(origin: Callable[..., Any]) -> str:
    name: str = getattr(origin, "__name__", type(origin).__name__)
    if name == "<lambda>":
        raise TypeError("a lambda has no name; give it one with tool(function, name=...)")
    return name


def _param(parameter: inspect.Parameter, hint: Hint) -> Param:
    if parameter.default is parameter.empty:
        return Param(hint.schema, required=True)
    try:
        # The default is in the schema, so that rules see the value that the function will get.
        return Param({**hint.schema, "default": normalize(parameter.default)})
    except ValueError:
        return Param(hint.schema)


def _converter(parameter: inspect.Parameter, param: Param, hint: Hint, numbers: Converter) -> Converter:
    """Returns an argument's converter. A default that JSON would change, such as a tuple, is passed unchanged."""
    json_default, python_default = param.schema.get("default"), parameter.default
    if json_default is None or (
        type(json_default) is type(python_default) and to_floats(json_default) == python_default
    ):
        return (lambda value: converted(hint, numbers(value))) if hint.convert else numbers
    return lambda value: python_default if value == json_default else converted(hint, numbers(value))


def _adapt(
    function: Callable[..., Any],
    signature: inspect.Signature,
    converters: Mapping[str, Converter],
    context_name: str | None,
) -> ToolFunction:
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(_unwrap_partials(function)[0]).__call__
    )
    target = by_keyword(function, signature)

    async def call(args: Args, context: Context) -> Any:
        arguments = {}
        for name, value in args.items():
            try:
                arguments[name] = None if value is None else converters.get(name, to_floats)(value)
            except (ValueError, TypeError) as problem:
                raise CallError("args", f"argument '{name}' does not fit its type: {problem}") from None
        if context_name:
            arguments[context_name] = context_with_floats(context)
        return await invoke(target, arguments, context, is_async)

    return call


def installed_tools() -> Iterator[Tool]:
    """Yields the tools of installed plug-ins. An entry point names a tool, a function, or a list of them."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            with redirect_stdout(sys.stderr):  # Standard output is for results.
                definition = entry.load()
            yield from map(as_tool, definition) if isinstance(definition, list | tuple) else [as_tool(definition)]
        except Exception as problem:
            package = entry.dist.name if entry.dist else entry.value
            cause = describe_exception(problem)
            raise Refused(f"the plug-in '{entry.name}' can't be loaded: {cause}; fix or uninstall {package}") from None
