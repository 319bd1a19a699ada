"""A case's `planner`: the patches that stand in for a model's."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yamldag.planner.request import Planner, PlanRequest


def scripted_planner(patches: Sequence[Any]) -> "Planner | None":
    """It answers in turn, and its last answer repeats."""
    if not patches:
        return None
    answers = chain(patches, repeat(patches[-1]))

    async def planner(request: "PlanRequest") -> Any:
        return next(answers)

    return planner


def names_brought_by(patches: Sequence[Any]) -> Iterator[str]:
    """The ids and tools that a case may speak of, though the workflow does not have them."""
    for op in (op for patch in patches if patch for op in patch.get("ops", ())):
        match op:
            case {"id": str(name), "node": {"tool": str(tool)}}:
                yield from (name, tool)
            case {"op": "add", "id": str(name)}:
                yield name
