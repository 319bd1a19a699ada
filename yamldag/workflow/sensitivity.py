"""Decides what is sensitive: a secret, a sensitive output, and whatever is computed from either.

The first half reads the syntax tree, for validation and for the limits on models. The second half, `Tracker`, follows
the values of a run and tells the vault what to mask. Nothing here looks at an expression's text to decide.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from enum import IntEnum
from itertools import groupby
from typing import Any, NamedTuple

from yamldag.core.errors import CallError
from yamldag.core.values import Memo, RunScope, RunTime, Scope, time_of
from yamldag.language.expressions import NOTHING, Expression, Read, value_at
from yamldag.secrets import Vault
from yamldag.secrets.keys import digest_in
from yamldag.secrets.vault import CREDENTIAL, SECRET, SHORTEST_SHARED, Masks, has_token, parts_of
from yamldag.workflow.model import Node, Reference, Section

SECRET_VARIABLE = re.compile(r"(?:SECRET|TOKEN|PASSWORD|API_KEY|PRIVATE_KEY)(?![A-Z])", re.IGNORECASE)
CONDITIONS = ("when", "until", "passes", "that", "took_effect")
# Below these keys the user chooses the names, so an `until` there is no condition.
USER_MAPPINGS = frozenset(("args", "env", "fallback", "foreach", "inputs", "matrix", "once", "output", "outputs"))
NAMESPACES = ("secrets", "env")
NOT_THE_OUTPUT = (("status",), ("error",))
CREDENTIAL_HINT = "its value changes when it is fetched again; read stable values, such as ids, from another node"


def reads_sensitive(reference: Reference, nodes: Mapping[str, Node]) -> bool:
    """Returns whether a reference is known to be sensitive before the run."""
    path = reference.read.path
    if path[0] in NAMESPACES:
        return not reference.read.is_tested and (path[0] == "secrets" or _names_secret_variable(path))
    node = nodes.get(str(path[0]))
    if node and node.child and not node.sensitive and path[1:2] == ("output",):
        keys = path[3:4] if node.loop else path[2:3]
        return any(output.sensitive for name, output in node.child.outputs.items() if name in keys)
    return bool(node and node.sensitive and path[1:2] not in NOT_THE_OUTPUT)


def reads_credential(reference: Reference, nodes: Mapping[str, Node]) -> bool:
    node = nodes.get(str(reference.read.path[0]))
    return bool(node and node.holds_credential and reference.read.path[1:2] not in NOT_THE_OUTPUT)


def is_sensitive_output(references: Iterable[Reference], nodes: Mapping[str, Node]) -> bool:
    """Returns whether to hide a whole output. One that only embeds plain secrets has just those masked."""
    sensitive = (each for each in references if reads_sensitive(each, nodes))
    return not all(each.read.path[0] in NAMESPACES and _is_plain(each.expression) for each in sensitive)


def mark_sections(sections: Iterable[Section], nodes: Mapping[str, Node]) -> None:
    for section in sections:
        for node in map(nodes.__getitem__, section.graph.order):
            if node.references or node.tool_call.callee.body or node.child:
                mark_node(node, nodes)


def mark_node(node: Node, nodes: Mapping[str, Node]) -> None:
    """Marks a node as sensitive, or as holding a credential, if it passes such a value on."""
    credentials = [each for each in node.references if reads_credential(each, nodes)]
    if node.base.callee.tool.restates:
        own = any(reads_sensitive(each, nodes) for each in node.references)
        node.sensitive |= own or any(reads_sensitive(each, {}) for each in node.tool_references())
        node.holds_credential |= bool(credentials)
    if child := node.child:
        read = (each for output in child.outputs.values() for each in output.references)
        node.holds_credential |= any(reads_credential(each, child.nodes) for each in read)
    for reference in credentials:
        name, key = str(reference.read.path[0]), node.key_path(reference)[0]
        if key in ("foreach", "matrix", "once", "lock") and nodes[name].refresh:
            message = f"{name} has `refresh: true`, so it can't feed {key}"
            reference.place.error(
                "unstable-credential", message, CREDENTIAL_HINT, highlight=name, offset=reference.read.offset
            )


def secret_variables(references: Iterable[Reference]) -> set[str]:
    """Returns the secret-like variables that are read through `env`; `*` if `env` is read as a whole."""
    paths = (each.read.path for each in references if each.read.path[0] == "env")
    return {str(path[1]) if path[1:] else "*" for path in paths if not path[1:] or _names_secret_variable(path)}


def conceal_variables(names: Iterable[str], environ: Mapping[str, str], vault: Vault) -> None:
    """Masks variables from the start of the run, in case a node prints one before any node reads it."""
    for name in names:
        vault.is_active = True
        if name in environ:
            vault.conceal(environ[name], SECRET + name)


def _names_secret_variable(path: Sequence[object]) -> bool:
    return len(path) > 1 and bool(SECRET_VARIABLE.search(str(path[1])))


def _is_condition(reference: Reference) -> bool:
    return reference.place.at[-1] in CONDITIONS and USER_MAPPINGS.isdisjoint(reference.place.at)


def _is_plain(expression: Expression | None) -> bool:
    return expression is not None and expression.is_path


class Provenance(NamedTuple):
    """Where a name's value comes from."""

    # The vaults that may mask parts of the value.
    vaults: Sequence[Vault] = ()
    # Whether the whole value is sensitive; if it is a secret or a credential, `label` says which.
    is_whole: bool = False
    label: str | None = None


class Exposure(IntEnum):
    """How much of what was read is sensitive."""

    NONE = 0
    # Masked text is passed on as it is, inside other data.
    EMBEDDED = 1
    WHOLE = 2


class _Source(NamedTuple):
    value: Any
    origin: Provenance
    masks: list[Masks]

    @property
    def is_sensitive(self) -> bool:
        return self.origin.is_whole or bool(self.masks)


class Tracker:
    """Tracks the sensitive values that a node, list or output reads. The first one gives it a local `vault`."""

    def __init__(self, vault: Vault, origin_of: Callable[[Read], Provenance], memo: Memo) -> None:
        self.vault = vault
        self._origin_of = origin_of
        self._memo = memo

    def track(self, references: Iterable[Reference], scope: Scope) -> Exposure:
        exposure = Exposure.NONE
        for expression, group in groupby(references, key=lambda reference: reference.expression):
            same = list(group)
            sources = [source for each in same if (source := self._source(each.read, scope, expression))]
            if any(source.is_sensitive for source in sources):
                self.vault = self.vault.local()
                exposure = max(exposure, self._follow(expression, sources, scope, _is_condition(same[0])))
        return exposure

    def conceal_joined(self, value: Any, references: Sequence[Reference], scope: Scope, written: Any = None) -> None:
        """Masks the tokens of a bound value that were made by joining a short sensitive text to other text.

        A token that is `written` in the file, or read from other data, contains it by chance, as 136005 contains 3600.
        """

        def is_unrelated(token: str) -> bool:
            sources = (self._source(each.read, scope, each.expression) for each in references)
            return has_token([written, *(each.value for each in sources if each and not each.is_sensitive)], token)

        self.vault.conceal_enclosing_tokens(value, is_unrelated)

    def reads_sensitive(self, reference: Reference, scope: Scope) -> bool:
        source = self._source(reference.read, scope, reference.expression)
        return bool(source and source.is_sensitive)

    def _source(self, read: Read, scope: Scope, expression: Expression | None) -> _Source | None:
        # A path with a missing key gives the last value that it reached, since its error describes that value.
        value, is_complete = value_at(scope, read.path)
        if read.is_tested or value is NOTHING or (not is_complete and (read.guarded or read.path[0] in NAMESPACES)):
            return None
        root = read.path[0]
        if read.path[1:] and (root == "secrets" or (root == "env" and _names_secret_variable(read.path))):
            origin = Provenance((), True, f"{SECRET}{read.path[1]}")
        elif root == "secrets":
            origin = Provenance((), True)
        else:
            origin = self._origin_of(read)
        if read.path == ("env",):
            secrets = [text for name, text in value.items() if SECRET_VARIABLE.search(name)]
            self.vault.shared.conceal(secrets)
            # A template that is chosen at run time is given every name, whether it reads it or not.
            if expression is None:
                return None
            if short := [text for text in secrets if len(text) < SHORTEST_SHARED]:
                origin = Provenance([*origin.vaults, vault := self.vault.shared.local()])
                vault.conceal(short)
        if origin.is_whole and not _is_plain(expression):
            return _Source(value, origin, [])
        return _Source(value, origin, [masks for vault in origin.vaults if (masks := self._masks_in(value, vault))])

    def _masks_in(self, value: Any, vault: Vault) -> Masks:
        """Returns the masks found in a value. Large values are memoized, since a loop's items often share one."""
        is_small = isinstance(value, int) or (isinstance(value, str | list | dict) and len(value) <= 64)
        return vault.masks_in(value) if is_small else self._memo.result(vault, value, vault.masks_in)

    def _follow(
        self, expression: Expression | None, sources: list[_Source], scope: Scope, is_condition: bool
    ) -> Exposure:
        if expression is None:  # A template may compute anything.
            return Exposure.WHOLE
        is_whole = any(source.origin.is_whole for source in sources)
        if expression.is_path:
            self._pass_on(expression, sources[0], scope)
            return Exposure.WHOLE if is_whole and not _is_secret(sources[0].origin) else Exposure.EMBEDDED
        try:
            value = expression.evaluate(scope)
        except CallError as problem:
            # The error is reported where the value is used, and may quote anything computed from the secret.
            self.vault.add(Masks({}, {problem.message.partition("`: ")[2] or problem.message: None}))
            return Exposure.WHOLE
        if is_condition:
            return Exposure.NONE
        # Parts that are copied unchanged from other data, as by `sort` or `select`, are no more sensitive than before.
        open_values = [source.value for source in sources if not source.origin.is_whole]
        copied = [self._memo.result("parts", each, _parts) for each in open_values]
        unless = frozenset(text for text, _ in parts_of(value) if any(text in parts for parts in copied))
        is_derived = self.vault.conceal(value, self._label(expression, sources), unless)
        if expression.reads_clock:
            self.vault.conceal(_one_second_later(expression, scope), self._label(expression, sources), unless)
        for vault in (vault for source in sources for vault in source.origin.vaults):
            self.vault.add(vault.masks_in(value))
        return Exposure.WHOLE if is_derived or is_whole else Exposure.EMBEDDED

    def _pass_on(self, path: Expression, source: _Source, scope: Scope) -> None:
        for masks in source.masks:
            self.vault.add(masks)
        if not source.origin.is_whole:
            return
        value = source.value
        try:
            path.evaluate_lazily(scope)
        except CallError:  # The error for a missing key lists the keys that exist.
            value = dict.fromkeys(value) if isinstance(value, dict) else None
        self.vault.conceal(value, source.origin.label)

    def _label(self, expression: Expression, sources: list[_Source]) -> str | None:
        """Returns a label for a value computed from a secret or a credential, which is stable when those change."""
        labels = [source.origin.label or self._label_in(source) for source in sources]
        if not any(labels):
            return None
        others = [
            label or self._memo.result("digest", source.value, lambda value: digest_in(self.vault, value).plain)
            for label, source in zip(labels, sources, strict=True)
        ]
        kind = CREDENTIAL if any(label and label.startswith(CREDENTIAL) for label in labels) else SECRET
        return kind + digest_in(self.vault.shared, [expression.source, others]).plain

    def _label_in(self, source: _Source) -> str | None:
        """Returns the label of a value that holds a secret or a credential among other data."""
        found = [label for masks in source.masks for texts in masks for label in texts.values() if label]
        if not found:
            return None
        vault = self.vault.shared.local()
        for masks in source.masks:
            vault.add(masks)
        kind = CREDENTIAL if any(label.startswith(CREDENTIAL) for label in found) else SECRET
        return kind + digest_in(vault, source.value, (SECRET, CREDENTIAL)).plain


def holds_credential(vault: Vault) -> bool:
    return any(label.startswith(CREDENTIAL) for label in vault.labels)


def _is_secret(origin: Provenance) -> bool:
    return bool(origin.label and origin.label.startswith(SECRET))


def _parts(value: Any) -> frozenset[str]:
    return frozenset(text for text, _ in parts_of(value))


def _one_second_later(expression: Expression, scope: Scope) -> Any:
    """Returns the value that an expression with `now()` has if the clock ticks before it is evaluated for use."""
    if time := time_of(scope):
        with suppress(CallError, KeyError):
            names = {str(read.path[0]): scope[str(read.path[0])] for read in expression.reads}
            return expression.evaluate(RunScope(names, RunTime(time.start, lambda: time.now() + timedelta(seconds=1))))
    return None
