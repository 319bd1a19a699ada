"""What an expression makes of a secret must be masked too."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from yamldag.compiler.model import Mention
from yamldag.core.errors import CallError
from yamldag.core.values import Scope
from yamldag.expressions import Expression
from yamldag.secrets import Vault

# Shorter text that is derived from a secret says little, and masking it would garble every log.
SHORTEST_MASKED = 4
QUOTED = re.compile(r"(?<!\w)'(.+?)'(?!\w)")
# Names that hold a secret only if whoever filled them gave one, which shows at run time.
CARRIERS = ("inputs", "env", "params")


def conceal_derived(expressions: Iterable[Expression], scope: Scope, vault: Vault) -> None:
    for expression in expressions:
        try:
            value = expression.evaluate(scope)
        except CallError as problem:
            # It is reported where the value is really used, and may quote a step on the way from the secret.
            value = [text for text in QUOTED.findall(problem.message) if text not in expression.source]
        if isinstance(value, list | dict) or len(str(value)) >= SHORTEST_MASKED:
            vault.conceal(value, derived=True)


def conceal_derived_from_secrets(mentions: Iterable[Mention], scope: Scope, vault: Vault) -> None:
    derived = [each for read, _, each in mentions if read.path[0] == "secrets" and each and not each.is_path]
    conceal_derived(derived, scope, vault)


def conceal_carried(mentions: Iterable[Mention], scope: Scope, vault: Vault) -> bool:
    """Hide what is derived from a carrier of a secret. True if a template reads one, and so is secret as a whole."""
    in_template = False
    for read, _, expression in mentions:
        if read.path[0] in CARRIERS and not (expression and expression.is_path) and _carries(read.path, scope, vault):
            in_template |= expression is None
            conceal_derived([expression] if expression else (), scope, vault)
    return in_template


def _carries(path: Iterable[Any], scope: Scope, vault: Vault) -> bool:
    root, *keys = path
    try:
        value = scope[root]
    except KeyError:
        return False
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else value
    return isinstance(value, str) and bool(vault.find(value))
