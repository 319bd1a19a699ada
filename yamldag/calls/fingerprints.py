"""Digests that say whether two calls are the same."""

import hashlib
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

from yamldag.calls.frames import NodeRun
from yamldag.calls.prepare import Call
from yamldag.calls.recent import Recent
from yamldag.calls.run import Run
from yamldag.core.json_text import canonical_json
from yamldag.core.values import Absent, Blob, Bound, to_text
from yamldag.secrets import Vault

SHELL_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
MANY_PARTS = 64


def fingerprint(call: Call) -> str:
    """The tool that the node names, and its arguments."""
    layer = call.layers[0]
    return digest_in(call.me.run, [layer.use.callee.tool.name, layer.args, call.own_variables])


def site_of(me: NodeRun) -> str:
    """A node's place by the values of its items, not by their positions, which an edit may shift."""
    path = [[each.node.id, None if each.index is None else each.scope["item"]] for each in me.lineage() if each.is_call]
    return digest_in(me.run, path)


def digest_in(run: Run, value: Any) -> str:
    """Sensitive values count in full: masked, the calls for two customers would pass for one."""
    return digest_of([run.id, value], partial(_with_secrets_named, run.vault))


def _with_secrets_named(vault: Vault, text: str) -> str:
    """A rotated secret changes nothing, while another secret makes another call."""
    pieces, position = [], 0
    for hit in chain.from_iterable(vault.find(text)):
        if origin := vault.origin(hit.form):
            pieces += [text[position : hit.start], f"\0{origin}"]
            position = hit.end
    return "".join([*pieces, text[position:]])


def variables_in_script(call: Call) -> dict[str, str | None]:
    """Those of the caller's environment that a shell call names."""
    run = call.args["run"] if call.tool.name == "shell" else ""
    # A value's own text is data, and names no variable.
    script = run.data["code"] if isinstance(run, Bound) else run if isinstance(run, str) else ""
    return {name: call.me.run.names["env"].get(name) for name in SHELL_VARIABLE.findall(script)}


def cache_key(call: Call) -> str:
    """The built-in call, its folder, all that it reads, and what is done to its result."""
    source = call.me.node.entry.source
    definitions = [layer.use.callee.body.source for layer in call.layers if layer.use.callee.body]
    recent = call.me.run.recent
    arguments = [{name: _in_key(value, recent) for name, value in layer.args.items()} for layer in call.layers]
    return digest_of(
        [
            [call.tool.name, str(call.folder), call.variables, arguments, definitions],
            variables_in_script(call),
            [source.get(key) for key in ("parse", "returns", "poll")],
            call.me.run.models().choose(call.args.get("model")) if call.tool.asks_model else None,
        ]
    )


def _in_key(value: Any, recent: Recent) -> Any:
    """A large value stands as its digest, which the items of a loop share."""
    if isinstance(value, Blob) or (isinstance(value, list | dict) and len(value) >= MANY_PARTS):
        return recent.result("digest", value, lambda large: {"digest": digest_of(_as_written(large, Recent()))})
    return _as_written(value, recent)


def _as_written(value: Any, recent: Recent) -> Any:
    """The order of keys and a decimal's spelling can show in a result, so for the cache they count."""
    if isinstance(value, Bound):
        return [str(value), _in_key(value.data, recent)]
    if isinstance(value, dict):
        return {"pairs": [[key, _in_key(each, recent)] for key, each in value.items() if not callable(each)]}
    if isinstance(value, list | tuple):
        return [_in_key(each, recent) for each in value]
    return {"decimal": to_text(value)} if isinstance(value, Decimal) else value


def digest_of(value: Any, mask: Callable[[str], str] = str) -> str:
    text = canonical_json(_canonical(value, mask))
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
    return None if isinstance(value, Absent) else value
