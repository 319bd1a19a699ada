"""A value as reports and the journal hold it.

A recipe mirrors the parts of `shown` that differ from the value. It is a mapping with some of these keys:

    marks    [position, piece...] for each mask; in a file the position counts bytes
    number   "json" or "spelled": the text stands for a number
    spelled  the spelling of a decimal
    items    [index or key, recipe] for each part of a list or mapping that has a recipe
    keys     [key as shown, its length without the number that keeps it distinct, marks] for each masked key
    file     "text", "bytes" or "json": `shown` names a blob file
    lazy     the file is given back as a `Blob`
    content  the recipe of the value in a "json" file
    lost     at the top only: the value holds something sensitive

A piece is [secret's name, form's name], followed by [start, end, form's length] where it is only part of the form.
"""

from typing import Any, NamedTuple

from yamldag.secrets.matching import MASK

Recipe = dict[str, Any]
Mark = list[Any]


class Lost(Exception):
    """A stored value can't be restored. The message says why."""


class Packed(NamedTuple):
    shown: Any
    recipe: Any = None

    @property
    def restorable(self) -> bool:
        return self.recipe is None or "lost" not in self.recipe


SENSITIVE = Packed(MASK, {"lost": True})
