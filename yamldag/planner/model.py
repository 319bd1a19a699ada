"""A model as a `Planner`."""

from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.models import AskModel, Prompt, Turn
from yamldag.planner.excerpt import Excerpt, excerpt_of
from yamldag.planner.operations import patch_schema, plain_patch
from yamldag.planner.patience import ask_patiently
from yamldag.planner.proposals import BadAnswer
from yamldag.planner.request import PlanRequest
from yamldag.providers.answers import json_in
from yamldag.providers.prompting import as_data, as_json, examples, instructions, paragraphs

LEADS = {"ask": "Order", "prompt": "Advice, to follow where it applies", "failure": "The run's goal"}
REFUSAL_CHARACTERS = 3000


class ModelPlanner:
    def __init__(self, ask: AskModel, model: str | None) -> None:
        self._ask = ask
        self._model = model

    async def __call__(self, request: PlanRequest) -> dict[str, Any]:
        excerpt = excerpt_of(request)
        is_repair = request.trigger == "failure"
        system = paragraphs(instructions("patch"), instructions("failure") if is_repair else None)
        question = paragraphs(_situation(request, excerpt), _refusal(request))
        turns: list[Turn] = [*examples("failure_examples" if is_repair else "order_examples"), ("user", question)]
        try:
            answer = json_in(await ask_patiently(self._ask, Prompt(system, turns, patch_schema(excerpt), self._model)))
        except ValueError as problem:
            raise BadAnswer(f"the answer is not JSON: {problem}") from None
        except CallError as error:
            if error.kind == "output":
                raise BadAnswer(error.message) from None
            raise
        if not isinstance(answer, dict):
            raise BadAnswer("a patch is a mapping with reason and ops")
        return plain_patch(answer, request)


def _situation(request: PlanRequest, excerpt: Excerpt) -> str:
    return paragraphs(
        f"Tools:\n{excerpt.tools}",
        f"{instructions('rules')}\n{excerpt.rules}" if request.rules else None,
        as_data("inputs", request.inputs) if request.inputs else None,
        as_data("unfinished nodes" if request.report else "nodes", str(excerpt.nodes)),
        as_data("finished nodes", str(excerpt.shapes)) if excerpt.shapes.kept else None,
        request.report and as_data("report", request.report),
        f"{LEADS[request.trigger]}: {request.instruction}",
        request.report and _failure(request.report),
    )


def _failure(report: str) -> str | None:
    """Said again at the end, since a small model answers what it read last."""
    line = next((each for each in report.splitlines() if each.startswith("- ")), None)
    return line and as_data("failure to fix", line)


def _refusal(request: PlanRequest) -> str | None:
    if not request.problems:
        return None
    return paragraphs(
        None if request.refused is None else as_data("refused patch", as_json(request.refused)[:REFUSAL_CHARACTERS]),
        as_data("problems", "\n".join(request.problems)[:REFUSAL_CHARACTERS]),
        "Your last patch was refused for these problems, and none of it was applied. Write a new one.",
    )
