"""Short masked views of values of any size."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from yamldag.core.values import Blob
from yamldag.secrets.matching import MASK
from yamldag.secrets.vault import Vault, distinct_keys

# What each part costs beyond its text, and what is kept back for each part that has yet to come.
OVERHEAD = 2
RESERVE = 40


def clip(value: Any, vault: Vault, budget: int = 2000) -> Any:
    """A masked JSON preview of about `budget` characters at most, which says what it leaves out."""
    return _clip(value, vault, budget)[0]


def _clip(value: Any, vault: Vault, budget: int) -> tuple[Any, int]:
    """The preview, and how much of the budget it takes."""
    if isinstance(value, list):
        items, cost = _clip_each(value, len(value), vault, budget)
        left = len(value) - len(items)
        return [*items, f"... {left:,} more items"] if left else items, cost
    if isinstance(value, dict):
        return _clip_mapping(value, vault, budget)
    if isinstance(value, str):
        shown = _clip_text(value, vault, max(budget, RESERVE))
    elif isinstance(value, bytes):
        shown = f"<{len(value):,} bytes>"
    elif isinstance(value, Blob):
        shown = f"<{value.size:,} bytes{' of text' if value.is_text else ''}>"
    else:
        shown = vault.mask_value(value)
    return shown, len(str(shown))


def _clip_text(text: str, vault: Vault, budget: int) -> str:
    if len(text) <= budget:
        return vault.mask(text)
    pieces, _ = vault.window(text[: budget + vault.reach]).take(budget)
    return f"{MASK.join(pieces)}... {len(text) - budget:,} more characters"


def _clip_each(values: Iterable[Any], count: int, vault: Vault, budget: int) -> tuple[list[Any], int]:
    items: list[Any] = []
    spent = OVERHEAD
    for value in values:
        if (left := budget - spent) <= 0:
            break
        item, cost = _clip(value, vault, left - min(left // 2, RESERVE * (count - len(items) - 1)))
        items.append(item)
        spent += cost + OVERHEAD
    return items, spent


def _clip_mapping(value: dict[str, Any], vault: Vault, budget: int) -> tuple[Any, int]:
    parts, cost = _clip_each((part for pair in value.items() for part in pair), 2 * len(value), vault, budget)
    items = parts[1::2]
    keys = distinct_keys(parts[::2], islice(value, len(items)))
    shown = dict(zip(keys, items, strict=False))
    if left := len(value) - len(items):
        shown["..."] = f"{left:,} more keys"
    return shown, cost
