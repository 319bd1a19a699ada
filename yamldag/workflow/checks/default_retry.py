"""`defaults.retry` reaches idempotent nodes only, which surprises those who come from other runners."""

from yamldag.workflow.model import Workflow


def check(workflow: Workflow) -> None:
    if not workflow.source.get("defaults", {}).get("retry"):
        return
    nodes = workflow.nodes.values()
    if not any(
        node.retry is None and node.idempotent is not False and not node.base.callee.tool.role for node in nodes
    ):
        (workflow.place / "defaults" / "retry").warn(
            "unused-default-retry",
            "defaults.retry reaches no node: it covers only idempotent ones with no retry of their own",
            "mark nodes that are safe to repeat with `idempotent: true`, or give a node its own `retry`",
            key=True,
        )
