"""The first phase of a node: resolve its arguments once, and lower named tools into a `Call`."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.calls.derived import conceal_carried, conceal_derived, conceal_derived_from_secrets
from yamldag.calls.frames import Inner, NodeRun, digest
from yamldag.compiler.model import Declared, Mention, Use
from yamldag.core.errors import CallError
from yamldag.core.json_text import canonical_json
from yamldag.core.tool import Args, Tool, ToolFunction
from yamldag.core.values import Binder, Scope, to_text
from yamldag.document import Mismatch, anchor_paths

NO_VARIABLES: Mapping[str, str] = {}


class Layer(NamedTuple):
    """One tool of a call, such as `charge` or the `http` beneath it, with its final arguments."""

    use: Use
    args: Args
    # What the arguments were resolved in.
    scope: Scope


class Call:
    """A call's arguments never change once it is prepared: its checks and its tool see the same ones."""

    __slots__ = ("idempotent", "layers", "me", "once", "own_variables", "stand_in", "timeout", "tool", "variables")

    def __init__(self, me: NodeRun, layers: list[Layer], once: str | None) -> None:
        self.me = me
        self.layers = layers
        self.once = once
        self.tool: Tool = layers[-1].use.callee.tool
        self.timeout = me.node.timeout
        self.stand_in: ToolFunction | None = None
        # What is added to the caller's environment, and the part of it that the node and its tools give.
        self.variables = self.own_variables = NO_VARIABLES
        stated, rule = me.node.idempotent, self.tool.idempotent
        self.idempotent: bool = stated if stated is not None else bool(callable(rule) and rule(layers[-1].args))

    @property
    def args(self) -> Args:
        return self.layers[-1].args

    @property
    def folder(self) -> Path:
        return self.layers[-1].use.folder

    @property
    def key(self) -> str:
        return self.once or self.me.key


def node_scope(me: NodeRun, previous: Any = None) -> Scope:
    """The names that a node's own values see, before its `env` and `once` are known."""
    if not me.node.reads_this:
        return me.scope
    this: dict[str, Any] = {"key": me.key, "previous": previous}
    if me.index is not None:
        this["index"] = me.index
    return Inner(me.scope, this=this)


def prepare(me: NodeRun, scope: Scope) -> Call:
    """Raises CallError of kind `reference` or `args`."""
    node = me.node
    once = _once_key(me, node.once, scope) if node.once else None
    if once and node.reads_this:
        scope["this"]["key"] = once
    own = NO_VARIABLES
    if node.reveals:
        conceal_derived(node.reveals, scope, me.run.vault)
    if node.env:
        own = bind_variables(node.env, scope)
        scope = Inner(scope, env={**scope["env"], **own})
    _conceal_carried(me, node.mentions, scope)
    call = Call(me, [Layer(node.use, bind_args(node.use, scope), scope)], once) if node.use is node.base else None
    if call:
        call.own_variables = own
        call.variables = {**me.variables, **own} if own else me.variables
    else:
        call = _lower(me, scope, once, own)
    if me.run.stand_in:
        call.stand_in = me.run.stand_in(call)
    return call


def _lower(me: NodeRun, scope: Scope, once: str | None, own: Mapping[str, str]) -> Call:
    use, run, inherited = me.node.use, me.run, me.variables
    layers = []
    while body := use.callee.body:
        args = bind_args(use, scope)
        layers.append(Layer(use, args, scope))
        if use.folder != body.use.folder:
            anchor_paths(args, {name: param.schema for name, param in use.callee.tool.params.items()}, use.folder)
        env = scope["env"]
        if body.of_server or (body.in_project and not _in_project(layers)):
            env, inherited, own = run.names["env"], NO_VARIABLES, NO_VARIABLES
        scope = Inner(run.names, params=args, this=scope["this"], env=env)
        conceal_derived_from_secrets(body.mentions, scope, run.vault)
        fill_defaults(args, body.late_defaults, scope, "parameter")
        if body.env:
            own = {**bind_variables(body.env, scope), **own}
            scope["env"] = {**env, **own}
        _conceal_carried(me, body.mentions, scope)
        use = body.use
    call = Call(me, [*layers, Layer(use, bind_args(use, scope), scope)], once)
    call.own_variables, call.variables = own, {**inherited, **own}
    return call


def _conceal_carried(me: NodeRun, mentions: Sequence[Mention], scope: Scope) -> None:
    if mentions and me.run.vault and conceal_carried(mentions, scope, me.run.vault):
        me.is_secret |= me.node.base.callee.tool.restates


def _in_project(layers: list[Layer]) -> bool:
    """Whether the layer above the last already is a project's tool."""
    above = layers[-2].use.callee.body if len(layers) > 1 else None
    return bool(above and above.in_project)


def bind_args(use: Use, scope: Scope) -> Args:
    args = dict(use.static)
    if not use.bound:
        return args
    tool = use.callee.tool
    for name, bind, shape in use.bound:
        value = bind(scope)
        try:
            args[name] = shape.accept(value) if shape else value
        except Mismatch as problem:
            param = tool.params[name]
            if value is not None or param.required:
                raise CallError("args", f"argument '{name}' of {tool.name}: {problem}") from None
            # As in a file, a null for an optional argument counts as not given.
            del args[name]
            if "default" in param.schema and not (use.callee.body and name in use.callee.body.late_defaults):
                args[name] = param.schema["default"]
    if tool.settle:
        tool.settle(args)
    return args


def fill_defaults(values: dict[str, Any], declared: Mapping[str, Declared], scope: Scope, noun: str) -> None:
    for name, each in declared.items():
        if name not in values and each.default:
            try:
                default = each.default(scope)
                values[name] = None if default is None else each.shape.accept(default)
            except (Mismatch, CallError) as problem:
                raise CallError("args", f"the default of {noun} '{name}': {problem}") from None


def bind_variables(bind: Binder, scope: Scope) -> dict[str, str]:
    variables = {}
    for name, value in bind(scope).items():
        try:
            variables[name] = to_text(value)
        except ValueError as problem:
            raise CallError("reference", f"env.{name}: {problem}") from None
        if "\0" in variables[name]:
            raise CallError("args", f"env.{name} holds a NUL character, which no variable can; pass it through stdin")
    return variables


def _once_key(me: NodeRun, bind: Binder, scope: Scope) -> str:
    value = bind(scope)
    if value is None or value == "" or isinstance(value, bytes):
        raise CallError("args", "the key under once is empty; it must name the business event, such as an order id")
    # 7, 7.0 and "7" are one order, whether it came from JSON or from a CSV file.
    text = canonical_json(value) if isinstance(value, dict | Decimal) else to_text(value)
    return digest(me.frame.workflow.identity, me.node.id, text)
