"""An input that nothing reads is usually read in another runner's way, as `$DAY`."""

from yamldag.workflow.model import Node, Output, Workflow


def check(workflow: Workflow) -> None:
    # The nodes that a planner adds may read any of them.
    if not workflow.inputs or "planner" in workflow.source or not workflow.main.nodes:
        return
    unused = dict(workflow.inputs)
    readers: list[Node | Output | Workflow] = [*workflow.nodes.values(), *workflow.outputs.values(), workflow]
    for reader in readers:
        for read, _, _ in reader.mentions:
            if read.path[0] == "inputs":
                if len(read.path) > 1:
                    unused.pop(str(read.path[1]), None)
                if len(read.path) == 1 or not unused:
                    return
    for name, declared in unused.items():
        hint = f"read it as $<inputs.{name}>, or remove it"
        declared.place.warn("unused-input", f"nothing reads the input '{name}'", hint, key=True)
