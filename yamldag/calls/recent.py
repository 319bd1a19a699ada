"""The items of a loop often all read one large value. Work on it is then done once, not once an item."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
REMEMBERED = 32


class Recent:
    """The latest results, by the identity of the value that they came from. A run never changes a value in place."""

    def __init__(self) -> None:
        # Each entry holds its value too, so that no other can take over the id.
        self._results: dict[tuple[Hashable, int], tuple[Any, Any]] = {}

    def result(self, purpose: Hashable, value: Any, work: Callable[[Any], T]) -> T:
        key = purpose, id(value)
        entry = self._results.pop(key) if key in self._results else (value, work(value))
        self._results[key] = entry
        if len(self._results) > REMEMBERED:
            del self._results[next(iter(self._results))]
        result: T = entry[1]
        return result
