"""Puts our checks around a filter, which is one of Jinja's own if it is given by name."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from jinja2.filters import FILTERS

Filter = Callable[..., Any]


def borrow(name: str | Filter, before: Filter, after: Filter = lambda result: result) -> Filter:
    """`before` checks and converts the value, and `after` the result."""
    original: Filter = FILTERS[name] if isinstance(name, str) else name
    # Some filters take Jinja's environment or context ahead of the value.
    at = int(hasattr(original, "jinja_pass_arg"))

    @wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        return after(original(*args[:at], before(args[at]), *args[at + 1 :], **kwargs))

    return checked
