"""From an attempt to the request that leaves this machine."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yamldag.core.numbers import is_number, number_text
from yamldag.core.values import Bound
from yamldag.executors.messages import Request
from yamldag.runtime.call.attempt import Attempt
from yamldag.runtime.call.identity import variables_in_script
from yamldag.runtime.outcome import loaded

# These describe a machine, so each has its own.
MACHINES_OWN = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "TMPDIR", "HOSTNAME", "SHLVL", "_"}
)


def request_for(attempt: Attempt, root: Path) -> Request:
    """Of the caller's environment, only the variables that the script names go along."""
    call, vault = attempt.call, attempt.me.vault
    assert call.tool.function
    named = {
        name: value
        for name, value in variables_in_script(call).items()
        if value is not None and name not in MACHINES_OWN
    }
    args = {name: loaded(value) for name, value in call.args.items()}
    variables = {**named, **attempt.variables}
    texts = _texts([args, variables]) if vault else ()
    hidden = list({text[hit.start : hit.end]: None for text in texts for span in vault.find(text) for hit in span})
    folder = str(call.folder)
    return Request(
        call.tool.function,
        args,
        call.key,
        call.idempotent,
        call.timeout,
        folder,
        str(root),
        attempt.me.run.names["run"]["dir"],
        variables,
        attempt.returns,
        hidden,
    )


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, Bound):
            pending += [str(value), value.data]
        elif isinstance(value, bytes):
            yield value.decode(errors="surrogateescape")
        else:
            yield number_text(value) if is_number(value) else str(value)
