"""A node that reads another's `.status` or `.error` usually means to run after its failure."""

from yamldag.workflow.model import Node, Workflow


def check(workflow: Workflow) -> None:
    for section in (workflow.main, workflow.final):
        for node in section.nodes.values():
            if node.mentions and _stops_at_failure(node):
                for read, place, _ in node.mentions:
                    other = section.nodes.get(str(read.path[0]))
                    if other and read.path[1:2] in (("status",), ("error",)) and other.on_failure != "degrade":
                        place.warn(
                            "unreached-failure",
                            f"{node.id} reads {other.id}.{read.path[1]}, but does not run once {other.id} has failed",
                            f"add `join: any_failed` or `join: always` to {node.id}",
                            word=f"{other.id}.{read.path[1]}",
                            offset=read.offset,
                        )


def _stops_at_failure(node: Node) -> bool:
    return node.join in ("all_succeeded", "none_failed") or (node.join == "any_succeeded" and len(node.needs) == 1)
