"""Builds and matches the ids of loop items, child workflows' nodes and checks."""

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


def undo_id(node_id: str) -> str:
    return f"{node_id}@undo"


def confirm_id(node_id: str) -> str:
    return f"{node_id}@confirm"


def is_within(node_id: str, outer_id: str) -> bool:
    """Whether `node_id` is `outer_id`, or one of its items, children or checks."""
    return node_id == outer_id or node_id.startswith((f"{outer_id}[", child_prefix(outer_id), check_id(outer_id, "")))


def without_positions(node_id: str) -> str:
    """Removes the loop indexes from an id: `pay[2]/send` gives `pay/send`."""
    return POSITION.sub("", node_id) if "[" in node_id else node_id


def has_wildcard(glob: str) -> bool:
    return "*" in glob or "?" in glob


def glob_matcher(globs: Iterable[str]) -> Callable[[str], object]:
    """Returns a test for whether any glob matches a whole name. Only `*` and `?` are special, not `[2]`."""
    return re.compile("|".join(fnmatch.translate(glob.replace("[", "[[]")) for glob in globs) or "(?!)").match
