"""Patches before the first node: an order, or the workflow's own advice."""

from collections.abc import Callable

from yamldag.core.errors import CallError, Refused
from yamldag.core.values import Scope, to_text
from yamldag.planner.limits import admit_from_model
from yamldag.planner.proposals import Verdict, consult
from yamldag.planner.request import Planner, Trigger, plan_request
from yamldag.providers.models import NO_MODEL
from yamldag.record.events import NOTICE, Emit
from yamldag.secrets import Vault
from yamldag.workflow.loader import Admitted
from yamldag.workflow.patches import Patch

NO_PLANNER = NO_MODEL


class Opening:
    """`require` raises InvalidWorkflow if a patched workflow needs something that the run does not have."""

    def __init__(
        self, planner: Planner | None, scope: Scope, vault: Vault, emit: Emit, require: Callable[[Admitted], None]
    ) -> None:
        self._planner = planner
        self._scope = scope
        self._vault = vault
        self._emit = emit
        self._require = require

    async def take_advice(self, admitted: Admitted) -> Admitted:
        if not (prompt := admitted.workflow.planner.prompt):
            return admitted
        try:
            verdict = await self._consult(admitted, "prompt", to_text(prompt(self._scope)))
        except (CallError, ValueError) as problem:
            verdict = Verdict(None, str(problem))
        if not verdict.admitted:
            self._emit(
                None, NOTICE({"message": f"planner.prompt gave no patch, so the plain template runs: {verdict.why}"})
            )
        return verdict.admitted or admitted

    async def obey(self, admitted: Admitted, order: str) -> Admitted:
        """Raises Refused, since an order that can't be followed must not be ignored."""
        verdict = await self._consult(admitted, "ask", order)
        if not verdict.admitted:
            raise Refused(f"there is no acceptable patch for what was asked, so nothing ran: {verdict.why}")
        if not verdict.admitted.patches[-1]["ops"]:
            self._emit(None, NOTICE({"message": "the planner found nothing to change for what was asked"}))
        return verdict.admitted

    async def _consult(self, admitted: Admitted, trigger: Trigger, instruction: str) -> Verdict:
        if not self._planner:
            return Verdict(None, NO_PLANNER)
        request = plan_request(admitted, trigger, instruction, self._scope["inputs"], None, self._vault)

        def admit(proposal: object) -> Admitted:
            patched = admit_from_model(admitted, Patch(None, proposal, "model", trigger), None)
            self._require(patched)
            return patched

        return await consult(self._planner, request, admit, self._emit, self._vault)
