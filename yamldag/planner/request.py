"""What a planner is asked."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from yamldag.admission.protection import Allowance, locked_nodes
from yamldag.compiler.model import Workflow
from yamldag.report.record import RunRecord
from yamldag.secrets import Vault, clip

Trigger = Literal["ask", "prompt", "failure"]
NODE_CHARACTERS = 1500


@dataclass(frozen=True, slots=True)
class PlanRequest:
    """Secrets are masked throughout."""

    trigger: Trigger
    # The order, the advice, or after a failure the workflow's description.
    instruction: str
    # Id to the node as it is written, with `status` during a run, and `locked` or `fixed` where it can't be changed.
    nodes: dict[str, dict[str, Any]]
    # Name to `description`, `params` (JSON Schemas) and `required`, for each tool that it may call.
    tools: dict[str, dict[str, Any]]
    # After a failure, the compact report.
    report: str | None
    # Why the last proposal was refused.
    problems: list[str]
    # The names that a reference may read besides nodes, with their values.
    inputs: dict[str, Any]
    # The last proposal, when it was refused.
    refused: Any = None


# Gives a patch, or None to leave the workflow as it is.
Planner = Callable[[PlanRequest], Awaitable[Mapping[str, Any] | None]]


def describe_nodes(workflow: Workflow, record: RunRecord | None, vault: Vault) -> dict[str, dict[str, Any]]:
    allowance = Allowance(workflow)
    locked = locked_nodes(workflow, allowance)
    described = {}
    for name, node in workflow.main.nodes.items():
        status = record.nodes[name].status if record else None
        finished = status in ("success", "degraded")
        written = {key: value for key, value in node.entry.source.items() if not finished or key == "description"}
        described[name] = {
            "tool": node.tool,
            **clip(written, vault, NODE_CHARACTERS),
            **({"status": status} if status else {}),
            **({"locked": True} if name in locked else {} if allowance.covers(node) else {"fixed": True}),
        }
    return described
