"""From what was stored back to a value."""

from typing import Any

from yamldag.core.json_text import read_json
from yamldag.core.values import Blob, Spelled
from yamldag.secrets.blobs import Pointer, blob_path, read_chunks
from yamldag.secrets.matching import MASK
from yamldag.secrets.packed import Lost, Mark, Packed, Recipe
from yamldag.secrets.vault import Vault


def peek(packed: Packed) -> Any:
    """The value with its blobs loaded and its secrets still masked. Raises Lost if a blob is gone."""
    return restore(packed.shown, packed.recipe, None)


def restore(shown: Any, recipe: Recipe | None, vault: Vault | None) -> Any:
    """Follow a recipe. Without a vault, masks stay and every file is read."""
    if recipe is None:
        return shown
    if "file" in recipe:
        return _file(shown, recipe, vault)
    if "items" in recipe:
        return _collection(shown, recipe, vault)
    if "spelled" in recipe:
        return Spelled(recipe["spelled"])
    if vault is None:
        return shown
    text = _text(shown, recipe.get("marks", []), vault)
    return _number(text, recipe["number"]) if "number" in recipe else text


def _collection(shown: Any, recipe: Recipe, vault: Vault | None) -> Any:
    value = shown.copy()
    for at, part in recipe["items"]:
        value[at] = restore(value[at], part, vault)
    if vault is None or not recipe.get("keys"):
        return value
    keys = {key: _text(key[:length], marks, vault) for key, length, marks in recipe["keys"]}
    return {keys.get(key, key): each for key, each in value.items()}


def _file(pointer: Pointer, recipe: Recipe, vault: Vault | None) -> Any:
    path = blob_path(pointer)
    if recipe["file"] == "json":
        return restore(read_json(path.read_bytes(), check=False), recipe["content"], vault)
    replacements = [] if vault is None else [_replacement(mark, vault) for mark in recipe["marks"]]
    size = pointer["bytes"] + sum(len(data) - length for _, length, data in replacements)
    blob = Blob(lambda: read_chunks(path, replacements), size, is_text=recipe["file"] == "text")
    return blob if recipe["lazy"] and vault is not None else blob.load()


def _replacement(mark: Mark, vault: Vault) -> tuple[int, int, bytes]:
    return mark[0], len(MASK), _hidden(mark, vault).encode(errors="surrogateescape")


def _text(shown: str, marks: list[Mark], vault: Vault) -> str:
    pieces: list[str] = []
    start = 0
    for mark in marks:
        pieces += (shown[start : mark[0]], _hidden(mark, vault))
        start = mark[0] + len(MASK)
    return "".join(pieces) + shown[start:]


def _number(text: str, kind: str) -> Any:
    try:
        return Spelled(text) if kind == "spelled" else read_json(text)
    except (ValueError, ArithmeticError):
        raise Lost("it holds a secret that was a number and no longer is") from None


def _hidden(mark: Mark, vault: Vault) -> str:
    return "".join(_piece(vault, *piece) for piece in mark[1:])


def _piece(vault: Vault, name: str, form: str, start: int = 0, end: int | None = None, length: int = 0) -> str:
    if (forms := vault.forms(name)) is None:
        raise Lost(f"it holds the secret {name}, which is not set")
    if form not in forms or (length and length != len(forms[form])):
        raise Lost(f"it holds part of the secret {name}, which has changed")
    return forms[form][start:end]
