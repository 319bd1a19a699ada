"""The ledger of calls that are not idempotent: those that succeeded or are in doubt, under whatever id."""

from typing import Any, Literal


class Effect:
    state: Literal["open", "done", "doubt"] = "open"
    # [shown, recipe] of a call that is done.
    output: Any = None
    # Where models may add calls: its digest by tool and arguments alone, and whether a model chose it.
    call: Any = None

    def __init__(self, serial: int, node: str, fingerprint: str, site: str) -> None:
        # Calls are numbered in the order of their starts.
        self.serial = serial
        self.node = node
        self.fingerprint = fingerprint
        self.site = site
        # Whether it also stands for the same item's call after an edit has changed the arguments.
        self.holds_site = False


class UnstoredList:
    """A loop's sensitive list, known by the digests of its items across every resume."""

    def __init__(self) -> None:
        self.latest: list[str] = []
        self.seen: set[str] = set()
        self.item_of_effect: dict[int, str] = {}
