"""`planner.answer`: the closing synthesis of a run."""

from typing import Any

from yamldag.core.models import AskModel, Prompt
from yamldag.planner.patience import ask_patiently
from yamldag.providers.prompting import as_data, instructions, paragraphs
from yamldag.record.fold import RunRecord
from yamldag.report.brief import brief_of
from yamldag.secrets import Vault, clip
from yamldag.workflow.model import Workflow

RESULTS_CHARACTERS = 3000


async def closing_answer(ask: AskModel, task: str, workflow: Workflow, record: RunRecord, vault: Vault) -> str:
    """Raises CallError."""
    goal = workflow.source.get("description")
    text = paragraphs(
        as_data("report", brief_of(record)),
        as_data("results", clip(_results(workflow, record), vault, RESULTS_CHARACTERS)),
        goal and f"The run's goal: {goal}",
        f"Task: {task}",
    )
    answer = await ask_patiently(ask, Prompt(instructions("answer"), [("user", text)], None, workflow.planner.model))
    return answer.strip()


def _results(workflow: Workflow, record: RunRecord) -> dict[str, Any]:
    """The outputs, else those of the last nodes, at more length than the report has room for."""
    if record.outputs:
        return {name: shown for name, (shown, _) in record.outputs.items()}
    needed = {name for node in workflow.main.nodes.values() for name in node.needs}
    last = [record.nodes[name] for name in workflow.main.nodes if name not in needed and name in record.nodes]
    return {node.id: node.output for node in last if node.output is not None}
