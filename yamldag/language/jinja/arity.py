"""Whether a filter or a test is given the arguments that it takes."""

from functools import cache
from inspect import Parameter, Signature, signature
from typing import Any

from jinja2 import nodes

from yamldag.language.expressions.errors import Mistake
from yamldag.language.jinja.sandbox import PLAIN

# What Jinja hands some filters ahead of the value.
SUPPLIED = ("context", "environment", "env", "eval_ctx")


def check_arguments(node: nodes.Filter | nodes.Test) -> None:
    if node.dyn_args or node.dyn_kwargs:
        return
    what = "filter" if isinstance(node, nodes.Filter) else "test"
    taken = _signature(what, node.name)
    try:
        taken.bind(*node.args, **{str(each.key): each for each in node.kwargs})
    except TypeError as problem:
        message = f"the {what} {node.name} can't take these arguments: {problem}"
        raise Mistake("filter-arguments", message, _usage(what, node.name, taken), node.name, node.lineno) from None


@cache
def _signature(what: str, name: str) -> Signature:
    """Less the value, which stands before the `|`."""
    function: Any = PLAIN.filters[name] if what == "filter" else PLAIN.tests[name]
    first, *rest = (each for each in signature(function).parameters.values() if each.name not in SUPPLIED)
    return Signature([first, *rest] if first.kind is Parameter.VAR_POSITIONAL else rest)


def _usage(what: str, name: str, taken: Signature) -> str:
    named = [each for each in taken.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = ", ".join(each.name.upper() for each in named if each.default is each.empty)
    optional = ", ".join(each.name for each in named if each.default is not each.empty)
    call = f"x {'|' if what == 'filter' else 'is'} {name}" + (f"({required})" if required else "")
    return f"write {call}; it may also take {optional}" if optional else f"write {call}"
