"""`{tool, tags, id}`: which nodes a rule is about, and which of their tools it judges."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from yamldag.compiler.fields import as_list
from yamldag.compiler.model import Node, Use
from yamldag.core.globs import glob_matcher

Matcher = Callable[[str], object]


class Selector:
    def __init__(self, source: Mapping[str, Any]) -> None:
        self.text = ", ".join(
            f"{key}: {' or '.join(as_list(source[key]))}" for key in ("tool", "tags", "id") if key in source
        )
        self._tool = glob_matcher(as_list(source["tool"])) if "tool" in source else None
        self._tags = glob_matcher(as_list(source["tags"])) if "tags" in source else None
        globs = as_list(source.get("id"))
        # A glob such as `pay[2]` or `deploy/pay` can be held against a call only when its full id is known.
        self.needs_full_id = any("/" in glob or "[" in glob for glob in globs)
        self.own_globs = [re.sub(r"\[.*", "", glob.rpartition("/")[2]) for glob in globs]
        self._own_id = glob_matcher(self.own_globs) if globs else None
        self._id = glob_matcher(globs) if globs else None

    def layer_in(self, node: Node) -> int | None:
        """Which of the node's tools is judged, counted from the one that it names; None if tool or tags don't match."""
        if self._tags and not any(map(self._tags, node.tags)):
            return None
        uses = node.use.chain()
        if self._tool:
            layers = [index for index, use in enumerate(uses) if self._tool(use.callee.tool.name)]
        elif self._tags:
            layers = [index for index, use in enumerate(uses) if any(map(self._tags, use.callee.tool.tags))] or [0]
        else:
            layers = [0]
        # A workflow's own wrapper could show a rule one amount and pass on another, so it is looked through.
        return next((index for index in layers if not _is_workflows_own(uses[index])), layers[0] if layers else None)

    def may_name(self, own_id: str) -> bool:
        return not self._own_id or bool(self._own_id(own_id))

    def names(self, *ids: str) -> bool:
        return not self._id or any(map(self._id, ids))


def rewrites_answer(node: Node, layer: int) -> bool:
    """Whether a workflow's own wrapper puts its `output` in place of what the tool at this layer said."""
    return any(
        use.callee.body and _is_workflows_own(use) and "output" in use.callee.body.source
        for use in node.use.chain()[:layer]
    )


def _is_workflows_own(use: Use) -> bool:
    return bool(use.callee.body and not use.callee.body.in_project)
