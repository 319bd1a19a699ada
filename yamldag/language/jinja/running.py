"""Runs compiled code against a scope, and puts its failures in plain words."""

import re
import traceback
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import Template, TemplateError, nodes

from yamldag.core.values import Scope
from yamldag.language.expressions.errors import Fault
from yamldag.language.jinja.parsing import expression_tree
from yamldag.language.jinja.sandbox import HTML, PLAIN
from yamldag.language.jinja.values import CURRENT, Evaluation, finished

RESULT = "_result"
# Jinja's filters assert their arguments, and Python can't compile loops that are nested very deeply.
FAILURES = (
    *(Fault, TemplateError, ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RecursionError, SyntaxError, TypeError, ValueError),
)
KINDS = {
    **dict.fromkeys(("str", "Markup", "ZonedTime"), "text"),
    **dict.fromkeys(("int", "Decimal", "decimal.Decimal", "Spelled"), "a number"),
    "list": "a list",
    "dict": "a mapping",
    "bool": "a boolean",
    "NoneType": "null",
    "bytes": "bytes",
}
TYPE_NAME = re.compile(rf"(?:object of type )?'({'|'.join(KINDS)})'(?: object)?")
COMPARISON = re.compile(r"'[<>]=?' not supported between instances of (.*) and (.*)")
SIGNATURE = re.compile(r"^[\w.<>]+\(\) ")


@lru_cache(maxsize=4096)
def _compiled(code: str) -> Template:
    assignment = nodes.Assign(nodes.Name(RESULT, "store"), expression_tree(code))
    return PLAIN.build(nodes.Template([assignment]), "", in_template=False)


def evaluate(code: str, ids: Sequence[str], scope: Scope) -> Any:
    """Raises Fault."""
    token = CURRENT.set(Evaluation(scope, ids, {}))
    try:
        template = _compiled(code)
        context = template.new_context({}, shared=True)
        PLAIN.concat(template.root_render_func(context))
        return finished(context.vars[RESULT])
    except FAILURES as error:
        raise _fault(error) from None
    finally:
        CURRENT.reset(token)


def render(name: str, codes: Mapping[str, str], ids: Sequence[str], scope: Scope, html: bool) -> str:
    """Raises CallError."""
    sandbox = HTML if html else PLAIN
    token = CURRENT.set(Evaluation(scope, ids, codes))
    try:
        template = sandbox.get_template(name)
        return str(sandbox.concat(template.root_render_func(template.new_context({}, shared=True))))
    except FAILURES as error:
        raise _fault(error).at(_template_place(error)) from None
    finally:
        CURRENT.reset(token)


def _template_place(error: Exception) -> str:
    place = "in the template"
    for frame, line in traceback.walk_tb(error.__traceback__):
        if template := frame.f_globals.get("__jinja_template__"):
            place = f"in {template.name or 'the template'}, line {template.get_corresponding_lineno(line)}"
    return place


def _fault(error: Exception) -> Fault:
    match error:
        case Fault():
            return error
        case ZeroDivisionError():
            return Fault("division by zero")
        case OverflowError():
            return Fault("a number or date is too large")
        case RecursionError() | SyntaxError():
            return Fault("it is nested too deeply, or calls itself without end")
    cause = TYPE_NAME.sub(lambda name: KINDS[name[1]], str(error)).replace("has no len()", "has no length")
    if compared := COMPARISON.fullmatch(cause):
        fix = "; make the text a number with | int or | float" if {*compared.groups()} == {"text", "a number"} else ""
        return Fault(f"can't compare {compared[1]} with {compared[2]}{fix}")
    return Fault(SIGNATURE.sub("a filter or function has the wrong arguments: ", cause))
