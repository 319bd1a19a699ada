"""The ids of loop items, children's nodes and checks."""

import fnmatch
import re
from collections.abc import Callable, Iterable

POSITION = re.compile(r"\[[0-9]+\]")


def item_id(loop_id: str, index: int) -> str:
    return f"{loop_id}[{index}]"


def child_prefix(caller_id: str) -> str:
    return f"{caller_id}/"


def check_id(target_id: str, rule_id: str) -> str:
    return f"{target_id}@{rule_id}"


def is_within(node_id: str, outer_id: str) -> bool:
    """Whether it is that node, or one of its items, children or checks."""
    return node_id == outer_id or node_id.startswith((f"{outer_id}[", child_prefix(outer_id), check_id(outer_id, "")))


def without_positions(node_id: str) -> str:
    """What the same node has in common across the items of its loops: `pay/send` for `pay[2]/send`."""
    return POSITION.sub("", node_id) if "[" in node_id else node_id


# Globs in which only `*` and `?` are special, so that `pay[2]` is just an id.


def has_wildcard(glob: str) -> bool:
    return "*" in glob or "?" in glob


def glob_matcher(globs: Iterable[str]) -> Callable[[str], object]:
    """Gives a test of whether any of the globs matches a whole name."""
    return re.compile("|".join(fnmatch.translate(glob.replace("[", "[[]")) for glob in globs) or "(?!)").match
