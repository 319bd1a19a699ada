"""Globs in which only `*` and `?` are special, so that `pay[2]` is just an id."""

import fnmatch
import re
from collections.abc import Callable, Iterable


def has_wildcard(glob: str) -> bool:
    return "*" in glob or "?" in glob


def glob_matcher(globs: Iterable[str]) -> Callable[[str], object]:
    """Gives a test of whether any of the globs matches a whole name."""
    return re.compile("|".join(fnmatch.translate(glob.replace("[", "[[]")) for glob in globs) or "(?!)").match
