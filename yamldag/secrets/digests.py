"""Digests of values, for comparing calls. One that covers something sensitive is keyed before it is stored."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from yamldag.core.json_text import canonical_json
from yamldag.core.numbers import is_number, number_text
from yamldag.core.values import Absent, Blob, Bound
from yamldag.secrets.keys import Keyring
from yamldag.secrets.vault import Vault


class Digest(NamedTuple):
    plain: str
    is_sensitive: bool

    def stored(self, keyring: Keyring) -> str:
        """Raises MissingKey."""
        return keyring.keyed(self.plain) if self.is_sensitive else self.plain


def digest_of(value: Any) -> str:
    """Equal for equal values: the order of keys and a number's trailing zeros make no difference."""
    return _digest(_canonical(value, None))


def digest_in(vault: Vault, value: Any, by_label: tuple[str, ...] = (), keys: Sequence[str] = ()) -> Digest:
    """Texts with a label of the kinds in `by_label` count as that label, and idempotency `keys` count for nothing."""
    by_label = by_label if vault.labels else ()

    def replace(text: str) -> str:
        for key in keys:
            text = text.replace(key, "\0key\0")
        return vault.with_labels(text, by_label) if by_label else text

    canonical = _canonical(value, replace if by_label or keys else None)
    # Bytes and large text stand in it as their hashes, so they are searched apart.
    is_sensitive = bool(vault) and bool(vault.masks_in(canonical) or vault.masks_in(_data_in(value)))
    return Digest(_digest(canonical), is_sensitive)


def _digest(canonical: Any) -> str:
    return hashlib.sha256(canonical_json(canonical).encode()).hexdigest()[:32]


def _canonical(value: Any, replace: Callable[[str], str] | None) -> Any:
    if isinstance(value, Bound) and "names" in value.data:
        # A template's text does not show the values that it reads.
        return [str(value), value.data["texts"], _canonical(value.data["names"], replace)]
    if isinstance(value, str):
        return replace(str(value)) if replace else str(value)
    if isinstance(value, dict):
        return {key: _canonical(each, replace) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(each, replace) for each in value]
    if isinstance(value, bytes | Blob):
        content = hashlib.sha256()
        for chunk in value.chunks() if isinstance(value, Blob) else [value]:
            content.update(chunk)
        return {"": content.hexdigest()}
    if replace and is_number(value) and (text := replace(number_text(value))) != number_text(value):
        return text
    return None if isinstance(value, Absent) else value


def _data_in(value: Any) -> list[Any]:
    if isinstance(value, bytes | Blob):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [each for part in parts for each in _data_in(part)]
