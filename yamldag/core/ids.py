"""The ids of nodes that nobody writes. They are built here, and never parsed back."""


def item_id(loop_id: str, index: int) -> str:
    return f"{loop_id}[{index}]"


def child_prefix(caller_id: str) -> str:
    return f"{caller_id}/"


def check_id(target_id: str, rule_id: str) -> str:
    return f"{target_id}@{rule_id}"


def is_within(node_id: str, outer_id: str) -> bool:
    """Whether it is that node, or one of its items, children or checks."""
    return node_id == outer_id or node_id.startswith((f"{outer_id}[", child_prefix(outer_id), check_id(outer_id, "")))
