"""An admitted patch, in the forms that outlast the command: a person's patch, or the workflow's own text."""

from typing import Any

from yamldag.language.document.editing import CannotEdit, apply_ops
from yamldag.language.document.writing import same
from yamldag.workflow.loader import Admitted, admit
from yamldag.workflow.model import Workflow
from yamldag.workflow.patches import merged
from yamldag.workflow.shelf import Shelf


def standalone_patch(before: Admitted, after: Admitted) -> dict[str, Any]:
    """The last patch, with the tags that admission gave its nodes. Without them a rule could miss those nodes."""
    patch, old, new = after.patches[-1], written_nodes(before.workflow), written_nodes(after.workflow)

    def with_tags(op: dict[str, Any]) -> dict[str, Any]:
        tags = new.get(op["id"], {}).get("tags")
        is_new = tags and op["op"] != "remove" and tags != old.get(op["id"], {}).get("tags")
        return {**op, "node": {**op["node"], "tags": tags}} if is_new else op

    return {**({"reason": patch["reason"]} if patch["reason"] else {}), "ops": list(map(with_tags, patch["ops"]))}


def patched_text(before: Admitted, after: Admitted) -> str:
    """The text of `before`'s file with the last patch in it, which is admitted once more as proof. Raises Refused."""
    path, shelf = before.request.path, Shelf(before.shelf.toolbox)
    assert path
    text = apply_ops(before.shelf.sources.read(path), standalone_patch(before, after)["ops"], merged)
    shelf.sources.texts[path] = text
    got, wanted = written_nodes(admit(before.request, shelf).workflow), written_nodes(after.workflow)
    if differing := [name for name in got | wanted if not same(got.get(name), wanted.get(name))]:
        raise CannotEdit(f"the node {differing[0]} would not read back as it was patched; change it by hand")
    return text


def written_nodes(workflow: Workflow) -> dict[str, dict[str, Any]]:
    return {name: dict(node.entry.source) for name, node in workflow.nodes.items()}
