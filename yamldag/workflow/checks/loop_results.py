"""Only a loop has `results`."""

from yamldag.workflow.model import Node, Output, Workflow


def check(workflow: Workflow) -> None:
    nodes = workflow.nodes
    readers: list[Node | Output] = [*nodes.values(), *workflow.outputs.values()]
    for reader in readers:
        for read, place, _ in reader.mentions:
            node = nodes.get(str(read.path[0])) if read.path[1:2] == ("results",) else None
            if node and node.entry.whole and not node.loop and not read.guarded:
                message = f"{node.id} has no results, since it has no foreach or matrix"
                hint = f"did you mean '{node.id}.output'?"
                place.error("misplaced-name", message, hint, word="results", offset=read.offset + len(node.id) + 1)
