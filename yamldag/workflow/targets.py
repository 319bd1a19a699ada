"""`target`, as a rule sees it; and as much of it as the file alone decides."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.values import UNKNOWN, Bound
from yamldag.language.document.reader import parse_yaml
from yamldag.language.expressions import YAML_READER, Expression, Read
from yamldag.language.schemas.keywords import Mismatch
from yamldag.workflow.model import Node, Use


def target_of(node_id: str, node: Node, use: Use, args: Mapping[str, Any]) -> dict[str, Any]:
    plain = {name: str(value) if isinstance(value, Bound) else value for name, value in args.items()}
    return {"id": node_id, "tool": use.callee.tool.name, "tags": list(node.tags), "args": plain}


def foreseen(condition: Expression, node: Node, layer: int, id_is_known: bool) -> bool:
    """Whether the file alone shows that a rule's `when` will hold of a node."""
    use, args = _static_args(node, layer)
    target = target_of(node.id if id_is_known else UNKNOWN, node, use, args)
    if all(_is_known(read, {"target": target}) for read in condition.reads):
        with suppress(CallError):
            return condition.holds({"target": target, YAML_READER: parse_yaml})
    return False


def _static_args(node: Node, layer: int) -> tuple[Use, dict[str, Any]]:
    """Carry literal arguments down through named tools."""
    use, args = node.use, _as_received(node.use, node.use.static)
    for _ in range(layer):
        body = use.callee.body
        assert body
        scope = {"params": args, YAML_READER: parse_yaml}
        use, args = body.use, dict(body.use.static)
        for name, bind, shape in use.bound:
            if all(_is_known(each.read, scope) for each in body.mentions if name in each.place.at[2:4]):
                with suppress(CallError, Mismatch):
                    args[name] = shape.accept(bind(scope)) if shape else bind(scope)
        if use.callee.tool.settle:
            with suppress(CallError):
                use.callee.tool.settle(args)
        args = _as_received(use, args)
    return use, args


def _as_received(use: Use, args: dict[str, Any]) -> dict[str, Any]:
    """A run fills in a named tool's late defaults, and anchors the paths that come to it from another folder."""
    if not (body := use.callee.body):
        return args
    received = dict(args)
    if use.folder != body.use.folder:
        for name, param in use.callee.tool.params.items():
            items = param.schema.get("items")
            if name in args and (items if isinstance(items, dict) else param.schema).get("format") == "path":
                received[name] = UNKNOWN
    return dict.fromkeys(body.late_defaults, UNKNOWN) | received


def _is_known(read: Read, scope: Mapping[str, Any]) -> bool:
    if read.path[0] not in scope:
        return False
    value: Any = scope
    for key in read.path:
        if not isinstance(value, dict) or key not in value:
            return value is not UNKNOWN
        value = value[key]
    return not _holds_unknown(value)


def _holds_unknown(value: Any) -> bool:
    return value is UNKNOWN or (isinstance(value, dict) and any(map(_holds_unknown, value.values())))
