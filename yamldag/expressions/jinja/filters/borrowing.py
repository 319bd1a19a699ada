"""Puts our checks around one of Jinja's own filters."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from jinja2.filters import FILTERS

Filter = Callable[..., Any]


def borrow(name: str, before: Filter, after: Filter = lambda result: result) -> Filter:
    """`before` checks and converts the value, and `after` the result."""
    original: Filter = FILTERS[name]
    # Some filters take Jinja's environment or context ahead of the value.
    at = int(hasattr(original, "jinja_pass_arg"))

    @wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        return after(original(*args[:at], before(args[at]), *args[at + 1 :], **kwargs))

    return checked
