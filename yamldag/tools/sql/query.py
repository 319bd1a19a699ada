"""What the databases share: the query that goes in and the rows that come out."""

import io
import marshal
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.core import limits
from yamldag.core.errors import CallError

SEVERAL_STATEMENTS = "a query with references must be one statement; give each statement a node of its own"


class Query(NamedTuple):
    # The URL after its scheme and colon.
    address: str
    folder: Path
    text: str
    values: list[Any]


class Rows:
    """Kept packed until the last has come, since mappings take many times the memory that the limit counts."""

    def __init__(self, columns: Sequence[str] = ()) -> None:
        self._names = _distinct(columns)
        self._bytes_of_names = sum(map(len, self._names))
        self._packed = io.BytesIO()
        self._count = 0

    def add(self, row: tuple[Any, ...]) -> None:
        self._packed.write(marshal.dumps(row))
        self._count += 1
        if self._packed.tell() + self._count * self._bytes_of_names > limits.OUTPUT_BYTES:
            raise too_many_rows()

    def mappings(self) -> list[dict[str, Any]]:
        self._packed.seek(0)
        return [dict(zip(self._names, marshal.load(self._packed), strict=True)) for _ in range(self._count)]


def too_many_rows() -> CallError:
    size = f"{limits.OUTPUT_BYTES // limits.MIB} MiB"
    return CallError("output", f"the rows are larger than {size}; select fewer columns, or add a LIMIT")


def _distinct(columns: Sequence[str]) -> list[str]:
    """A second `id` becomes `id_2`, unless a column has that name."""
    names: dict[str, None] = {}
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in columns):
            number += 1
            name = f"{column}_{number}"
        names[name] = None
    return list(names)
