"""The ids of nodes that nobody writes. They are built here, and never parsed back."""


def item_id(loop_id: str, index: int) -> str:
    return f"{loop_id}[{index}]"


def child_prefix(caller_id: str) -> str:
    return f"{caller_id}/"
