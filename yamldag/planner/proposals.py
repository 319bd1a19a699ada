"""One consultation: ask, admit, and hand a refusal back with its reasons."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import anyio

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import CallError, Refused, describe_exception
from yamldag.core.time import format_duration
from yamldag.core.tool import AskModel, Prompt
from yamldag.core.values import Scope, normalize, to_text
from yamldag.planner.limits import load_model_patch
from yamldag.planner.request import Planner, PlanRequest, Trigger, plan_request
from yamldag.providers.models import NO_MODEL
from yamldag.record.events import NOTICE, PROPOSAL, Emit
from yamldag.runtime.call.retries import IDEMPOTENT_RETRY, TRANSIENT_KINDS, delay_within
from yamldag.secrets import Vault, clip
from yamldag.workflow.loader import LoadedWorkflow
from yamldag.workflow.patches import Patch

TRIES = 3
RECORDED_CHARACTERS = 20_000


class Verdict(NamedTuple):
    loaded: LoadedWorkflow | None
    # Why there is no patch.
    why: str = ""


class BadAnswer(Exception):
    """An answer that is no patch at all. It is handed back like a refused one."""


async def consult(
    planner: Planner, request: PlanRequest, load_workflow: Callable[[Any], LoadedWorkflow], emit: Emit, vault: Vault
) -> Verdict:
    """`admit` judges an answer against the state at its arrival, and raises InvalidWorkflow."""
    for number in range(1, TRIES + 1):
        proposal, loaded, problems = None, None, []
        try:
            proposal = await _answer(planner, request)
            loaded = None if proposal is None else load_workflow(proposal)
        except BadAnswer as problem:
            problems = [str(problem)]
        except InvalidWorkflow as refusal:
            problems = [_problem(each) for each in refusal.diagnostics if each.severity == "error"]
        except CallError as failure:
            return Verdict(None, vault.mask(failure.message))
        shown, problems = clip(proposal, vault, RECORDED_CHARACTERS), [vault.mask(each) for each in problems]
        emit(None, PROPOSAL({"trigger": request.trigger, "try": number, "patch": shown, "problems": problems}))
        if not problems:
            return Verdict(loaded, "" if loaded else "the planner proposed no patch")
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


# Patches before the first node: an order, or the workflow's own advice.


NO_PLANNER = NO_MODEL


class Opening:
    """`require` raises InvalidWorkflow if a patched workflow needs something that the run does not have."""

    def __init__(
        self, planner: Planner | None, scope: Scope, vault: Vault, emit: Emit, require: Callable[[LoadedWorkflow], None]
    ) -> None:
        self._planner = planner
        self._scope = scope
        self._vault = vault
        self._emit = emit
        self._require = require

    async def take_advice(self, loaded: LoadedWorkflow) -> LoadedWorkflow:
        if not (prompt := loaded.workflow.planner.prompt):
            return loaded
        try:
            verdict = await self._consult(loaded, "prompt", to_text(prompt(self._scope)))
        except (CallError, ValueError) as problem:
            verdict = Verdict(None, str(problem))
        if not verdict.loaded:
            self._emit(
                None, NOTICE({"message": f"planner.prompt gave no patch, so the plain template runs: {verdict.why}"})
            )
        return verdict.loaded or loaded

    async def apply_request(self, loaded: LoadedWorkflow, order: str) -> LoadedWorkflow:
        """Raises Refused, since an order that can't be followed must not be ignored."""
        verdict = await self._consult(loaded, "ask", order)
        if not verdict.loaded:
            raise Refused(f"there is no acceptable patch for what was asked, so nothing ran: {verdict.why}")
        if not verdict.loaded.patches[-1]["ops"]:
            self._emit(None, NOTICE({"message": "the planner found nothing to change for what was asked"}))
        return verdict.loaded

    async def _consult(self, loaded: LoadedWorkflow, trigger: Trigger, instruction: str) -> Verdict:
        if not self._planner:
            return Verdict(None, NO_PLANNER)
        request = plan_request(loaded, trigger, instruction, self._scope["inputs"], None, self._vault)

        def load_workflow(proposal: object) -> LoadedWorkflow:
            patched = load_model_patch(loaded, Patch(None, proposal, "model", trigger), None)
            self._require(patched)
            return patched

        return await consult(self._planner, request, load_workflow, self._emit, self._vault)


# Retries and a deadline for the planner's own calls, which belong to no node.


DEADLINE = 300


async def ask_with_retries(ask: AskModel, prompt: Prompt) -> str:
    """Raises CallError."""
    failures = 0
    with anyio.move_on_after(DEADLINE):
        while True:
            try:
                return await ask(prompt)
            except CallError as error:
                if (
                    error.kind not in TRANSIENT_KINDS
                    or (delay := delay_within(IDEMPOTENT_RETRY, error, failures)) is None
                ):
                    raise
            failures += 1
            await anyio.sleep(delay)
    raise CallError("timeout", f"the model gave no answer within {format_duration(DEADLINE)}")
