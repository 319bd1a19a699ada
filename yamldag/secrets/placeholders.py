"""Reads values of journal format 1, which hold a placeholder wherever a secret stood.

Their recipes have these further keys:

    marks   [position, piece...] for each mask; in a file the position counts bytes
    keys    [key as shown, its length without the number that keeps it distinct, marks] for each masked key
    number  "json" or "spelled": the text stands for a number

A piece is [secret's name, form's name], followed by [start, end, form's length] where it is only part of the form.
"""

from collections.abc import Mapping
from typing import Any

from yamldag.core.numbers import read_number
from yamldag.secrets.blobs import Lost
from yamldag.secrets.forms import forms_of
from yamldag.secrets.matching import MASK


def fill_placeholders(value: Any, recipe: Mapping[str, Any], secrets: Mapping[str, str]) -> Any:
    """Put in each secret's present value, which is all that format 1 allows. Raises Lost."""
    if isinstance(value, dict):
        keys = {key: _filled(key[:length], marks, secrets) for key, length, marks in recipe["keys"]}
        return {keys.get(key, key): each for key, each in value.items()}
    if "file" in recipe:
        data = _filled(value.encode() if isinstance(value, str) else value, recipe["marks"], secrets)
        return data.decode() if isinstance(value, str) else data
    text = _filled(value, recipe["marks"], secrets)
    if "number" not in recipe:
        return text
    if (number := read_number(text)) is None:
        raise Lost("it holds a secret that was a number and no longer is")
    return number


def _filled(shown: Any, marks: list[list[Any]], secrets: Mapping[str, str]) -> Any:
    pieces, start = [], 0
    for position, *parts in marks:
        text = "".join(_piece(secrets, *part) for part in parts)
        pieces += [shown[start:position], text if isinstance(shown, str) else text.encode(errors="surrogateescape")]
        start = position + len(MASK)
    return shown[:0].join([*pieces, shown[start:]])


def _piece(
    secrets: Mapping[str, str], name: str, form: str, start: int = 0, end: int | None = None, length: int = 0
) -> str:
    if name not in secrets:
        raise Lost(f"it holds the secret {name}, which is not set")
    forms = forms_of(secrets[name])
    if form not in forms or (length and length != len(forms[form])):
        raise Lost(f"it holds part of the secret {name}, which has changed")
    return forms[form][start:end]
