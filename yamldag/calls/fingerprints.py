"""Digests that say whether two calls are the same."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

from yamldag.calls.frames import NodeRun
from yamldag.calls.prepare import Call
from yamldag.core.values import Absent, Blob, Bound

SHELL_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")


def fingerprint(call: Call) -> str:
    """The tool that the node names, and its arguments. Secrets are masked first, so a rotated one changes nothing."""
    layer = call.layers[0]
    return digest_of([layer.use.callee.tool.name, layer.args, call.own_variables], call.me.run.vault.mask)


def site_of(me: NodeRun) -> str:
    """A node's place by the values of its items, not by their positions, which an edit may shift."""
    path = [[each.node.id, None if each.index is None else each.scope["item"]] for each in me.lineage() if each.is_call]
    return digest_of(path, me.run.vault.mask)


def cache_key(call: Call) -> str:
    """The built-in call, its folder, all that it reads, and what is done to its result."""
    source, environment = call.me.node.entry.source, call.me.run.names["env"]
    script = str(call.args.get("run", "")) if call.tool.name == "shell" else ""
    definitions = [layer.use.callee.body.source for layer in call.layers if layer.use.callee.body]
    return digest_of(
        [
            [call.tool.name, str(call.folder), call.variables, [layer.args for layer in call.layers], definitions],
            {name: environment.get(name) for name in SHELL_VARIABLE.findall(script)},
            [source.get(key) for key in ("parse", "returns", "poll")],
        ]
    )


def digest_of(value: Any, mask: Callable[[str], str] = str) -> str:
    text = json.dumps(_canonical(value, mask), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _canonical(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, Bound):
        return [mask(value), _canonical(value.data, mask)]
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {key: _canonical(each, mask) for key, each in value.items() if not callable(each)}
    if isinstance(value, list | tuple):
        return [_canonical(each, mask) for each in value]
    if isinstance(value, bytes | Blob):
        content = hashlib.sha256()
        for chunk in value.chunks() if isinstance(value, Blob) else [value]:
            content.update(chunk)
        return {"": content.hexdigest()}
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if isinstance(value, Absent) else value
