"""Patches before the first node: an order, or the workflow's own advice."""

from collections.abc import Callable

from yamldag.admission import Admitted, Patch
from yamldag.admission.model_patch import admit_from_model
from yamldag.admission.protection import Allowance
from yamldag.compiler.describing import describe_tools
from yamldag.core.errors import CallError, Refused
from yamldag.core.events import Emit
from yamldag.core.values import Scope, to_text
from yamldag.planner.proposals import Verdict, consult
from yamldag.planner.request import Planner, PlanRequest, Trigger, describe_nodes
from yamldag.providers.models import NO_MODEL
from yamldag.secrets import Vault, clip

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
            verdict = Verdict(None, self._vault.mask(str(problem)))
        if not verdict.admitted:
            self._emit(
                "notice", None, {"message": f"planner.prompt gave no patch, so the plain template runs: {verdict.why}"}
            )
        return verdict.admitted or admitted

    async def obey(self, admitted: Admitted, order: str) -> Admitted:
        """Raises Refused, since an order that can't be followed must not be ignored."""
        verdict = await self._consult(admitted, "ask", order)
        if not verdict.admitted:
            raise Refused(f"there is no acceptable patch for what was asked, so nothing ran: {verdict.why}")
        if not verdict.admitted.patches[-1]["ops"]:
            self._emit("notice", None, {"message": "the planner found nothing to change for what was asked"})
        return verdict.admitted

    async def _consult(self, admitted: Admitted, trigger: Trigger, instruction: str) -> Verdict:
        if not self._planner:
            return Verdict(None, NO_PLANNER)
        workflow, vault = admitted.workflow, self._vault
        nodes, tools = describe_nodes(workflow, None, vault), describe_tools(Allowance(workflow).callees(), vault)
        request = PlanRequest(
            trigger, vault.mask(instruction), nodes, tools, None, [], clip(self._scope["inputs"], vault)
        )

        def admit(proposal: object) -> Admitted:
            patched = admit_from_model(admitted, Patch(None, proposal, "model", trigger), None)
            self._require(patched)
            return patched

        return await consult(self._planner, request, admit, self._emit, vault)
