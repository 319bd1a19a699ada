"""The door between live values and what reports and the journal may hold."""

from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from yamldag.core import limits
from yamldag.core.json_text import read_json
from yamldag.secrets.blobs import blob_path, link_blob, write_blob
from yamldag.secrets.packed import Lost, Packed, Recipe
from yamldag.secrets.packing import Packing, json_bytes
from yamldag.secrets.restoring import peek, restore
from yamldag.secrets.vault import Vault

SHORT_TEXT = limits.INLINE_BYTES // 4  # A character takes four bytes at most.
# Half the cost of calling the class, on a path that every call's output takes.
_new_tuple = tuple.__new__


class Store:
    """`folder` makes and returns the folder for blob files; it is called only when one is written."""

    def __init__(self, vault: Vault, folder: Callable[[], Path]) -> None:
        self._vault = vault
        self._folder = folder

    def pack(self, value: Any) -> Packed:
        """Raises CallError for a value that is too large, and OSError if a blob can't be written."""
        kind = type(value)
        is_small = (kind is str and len(value) <= SHORT_TEXT) or kind is int or kind is Decimal
        if (is_small and not self._vault) or value is None or kind is bool:
            return _new_tuple(Packed, (value, None))
        return Packing(self._vault, self._folder).pack(value)

    def unpack(self, packed: Packed) -> Any:
        """The value that was packed, with large text or bytes as a `Blob`. Raises Lost."""
        if not packed.restorable:
            raise Lost("it is sensitive, so it was not stored")
        return restore(packed.shown, packed.recipe, self._vault)

    peek = staticmethod(peek)

    def adopt(self, packed: Packed) -> Packed:
        """The same value, with its blob files in this store's folder. Raises Lost if one is gone."""
        return Packed(self._adopted(packed.shown, packed.recipe), packed.recipe)

    def _adopted(self, shown: Any, recipe: Recipe | None) -> Any:
        if recipe is None or not _has_files(recipe):
            return shown
        if _has_files(recipe.get("content")):
            content = self._adopted(read_json(blob_path(shown).read_bytes(), check=False), recipe["content"])
            return write_blob(self._folder(), [json_bytes(content)], ".json")
        if "file" in recipe:
            return link_blob(self._folder(), shown)
        copy = shown.copy()
        for at, part in recipe["items"]:
            copy[at] = self._adopted(copy[at], part)
        return copy


def _has_files(recipe: Recipe | None) -> bool:
    return recipe is not None and ("file" in recipe or any(_has_files(part) for _, part in recipe.get("items", ())))
