"""The Jinja environments: which names exist, and what may be called."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateNotFound, nodes
from jinja2.lexer import TOKEN_FLOAT, Lexer, Token
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace, missing

from yamldag.core.numbers import read_decimal
from yamldag.language.expressions.errors import Fault
from yamldag.language.expressions.paths import NOTHING
from yamldag.language.jinja.filters import FILTERS, TESTS
from yamldag.language.jinja.operations import OPERATIONS, bounded_range, looped
from yamldag.language.jinja.strict import Strict
from yamldag.language.jinja.values import CURRENT, get, made, make_room, present, spend

STEPS_IN_A_CALL = 10
STEPS_IN_AN_INCLUDE = 20


def _mapping(**values: Any) -> Any:
    return made(values)


FUNCTIONS = {"range": bounded_range, "namespace": Namespace, "dict": _mapping}


class ScopedContext(Context):
    """Reads the scope one name at a time, where Jinja would copy it."""

    def resolve_or_missing(self, key: str) -> Any:
        value = super().resolve_or_missing(key)
        if value is missing:
            value = CURRENT.get().look_up(key)
        return FUNCTIONS.get(key, missing) if value is NOTHING else value


class DecimalLexer(Lexer):
    """Reads `19.90` as a decimal. Jinja leaves the text of a token alone if it does not know its type."""

    def wrap(self, stream: Iterable[tuple[int, str, str]], *args: Any, **kwargs: Any) -> Iterator[Token]:
        renamed = ((line, "decimal" if kind == TOKEN_FLOAT else kind, text) for line, kind, text in stream)
        for token in super().wrap(renamed, *args, **kwargs):
            number: Any = read_decimal(token.value.replace("_", "")) if token.type == "decimal" else None
            yield token if number is None else Token(token.lineno, TOKEN_FLOAT, number)


class Sandbox(SandboxedEnvironment):
    context_class = ScopedContext

    def __init__(self, html: bool) -> None:
        super().__init__(autoescape=html, undefined=StrictUndefined, keep_trailing_newline=True, optimized=False)
        self.filters = FILTERS | OPERATIONS
        self.tests = {**TESTS}
        self.globals = {}

    @cached_property
    def lexer(self) -> Lexer:
        return DecimalLexer(self)

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        every = list(pieces)
        make_room(sum(map(len, every)))
        return "".join(every)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Jinja's filters come here for `attribute=`."""
        return get(obj, "an item", argument)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        spend(STEPS_IN_A_CALL)
        if not callable(present(function)):
            raise Fault("data can't be called; use a filter, as in x | upper")
        if isinstance(function, LoopContext):
            args = tuple(looped(children, 1) for children in args)
        return super().call(context, function, *args, **kwargs)

    def get_template(self, name: Any, parent: Any = None, globals: Any = None) -> Template:
        """Serve the files that were fetched when the template was parsed."""
        spend(STEPS_IN_AN_INCLUDE)
        code = CURRENT.get().codes.get(name)
        if code is None:
            raise TemplateNotFound(name)
        return _compiled(self, name, code)

    def build(self, tree: nodes.Template, name: str, in_template: bool) -> Template:
        strict = Strict(in_template).visit(tree).set_lineno(1).set_environment(self)
        return self.template_class.from_code(self, self.compile(strict, name), {})


@lru_cache(maxsize=256)
def _compiled(sandbox: Sandbox, name: str, code: str) -> Template:
    return sandbox.build(sandbox.parse(code), name, in_template=True)


PLAIN = Sandbox(html=False)
HTML = Sandbox(html=True)
