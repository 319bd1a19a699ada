"""The items of a loop often all read one large value. Work on it is then done once, not once for each item."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
REMEMBERED = 32


class Memo:
    """The latest results, by the identity of the value that they came from. A run never changes a value in place."""

    def __init__(self) -> None:
        # Each entry holds its value too, so that no other can take over the id.
        self._results: dict[tuple[Hashable, int], tuple[Any, Any]] = {}
        self._lock = threading.Lock()

    def result(self, purpose: Hashable, value: Any, work: Callable[[Any], T]) -> T:
        key = purpose, id(value)
        entry = self._results.get(key) or (value, work(value))
        with self._lock:
            self._results.pop(key, None)
            self._results[key] = entry
            if len(self._results) > REMEMBERED:
                del self._results[next(iter(self._results))]
        result: T = entry[1]
        return result
