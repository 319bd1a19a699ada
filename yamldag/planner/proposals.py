"""One consultation: ask, admit, and hand a refusal back with its reasons."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import CallError, describe_exception
from yamldag.core.values import normalize
from yamldag.planner.request import Planner, PlanRequest
from yamldag.record.events import PROPOSAL, Emit
from yamldag.secrets import Vault, clip
from yamldag.workflow.loader import Admitted

TRIES = 3
RECORDED_CHARACTERS = 20_000


class Verdict(NamedTuple):
    admitted: Admitted | None
    # Why there is no patch.
    why: str = ""


class BadAnswer(Exception):
    """An answer that is no patch at all. It is handed back like a refused one."""


async def consult(
    planner: Planner, request: PlanRequest, admit: Callable[[Any], Admitted], emit: Emit, vault: Vault
) -> Verdict:
    """`admit` judges an answer against the state at its arrival, and raises InvalidWorkflow."""
    for number in range(1, TRIES + 1):
        proposal, admitted, problems = None, None, []
        try:
            proposal = await _answer(planner, request)
            admitted = None if proposal is None else admit(proposal)
        except BadAnswer as problem:
            problems = [str(problem)]
        except InvalidWorkflow as refusal:
            problems = [_problem(each) for each in refusal.diagnostics if each.severity == "error"]
        except CallError as failure:
            return Verdict(None, vault.mask(failure.message))
        shown, problems = clip(proposal, vault, RECORDED_CHARACTERS), [vault.mask(each) for each in problems]
        emit(None, PROPOSAL({"trigger": request.trigger, "try": number, "patch": shown, "problems": problems}))
        if not problems:
            return Verdict(admitted, "" if admitted else "the planner proposed no patch")
        request = replace(request, problems=problems, refused=shown)
    return Verdict(None, f"{TRIES} proposals were refused, the last because: {'; '.join(problems)}")


async def _answer(planner: Planner, request: PlanRequest) -> Any:
    try:
        asked = planner(request)
        answer = await asked if inspect.isawaitable(asked) else asked
    except (BadAnswer, CallError):
        raise
    except Exception as problem:
        raise CallError("tool", f"the planner raised {describe_exception(problem)}") from None
    if answer is not None and not isinstance(answer, Mapping):
        raise BadAnswer("a patch is a mapping with reason and ops")
    try:
        return normalize(answer)
    except ValueError as problem:
        raise BadAnswer(f"the patch is not JSON: {problem}") from None


def _problem(found: Diagnostic) -> str:
    return f"{found.message}; {found.hint}" if found.hint else found.message
