"""Every filter and test. One of Jinja's is here only if it is named, so a new release of Jinja adds none."""

from collections.abc import Callable
from typing import Any

from yamldag.language.jinja.filters import dates, formats, lists, numbers, predicates, text

FILTERS: dict[str, Callable[..., Any]] = {
    **dates.FILTERS,
    **formats.FILTERS,
    **lists.FILTERS,
    **numbers.FILTERS,
    **predicates.FILTERS,
    **text.FILTERS,
}
TESTS = predicates.TESTS
