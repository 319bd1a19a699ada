"""Plans by the calling model: patches on an empty workflow, under the limits of any model's patch."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.core.globs import has_wildcard
from yamldag.planner.limits import admit_from_model
from yamldag.planner.request import describe_rules
from yamldag.report.plan import guards_of
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options, open_vault
from yamldag.server.mcp.offers import Answer, Offer
from yamldag.service.loading import toolbox
from yamldag.service.plans import allowed_tools, empty_plan, require_tools
from yamldag.workflow.describing import describe_tools
from yamldag.workflow.loader import Admitted
from yamldag.workflow.patches import Patch
from yamldag.workflow.protection import Allowance
from yamldag.workflow.shelf import Shelf

HERE = Path(__file__).parent
NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


class Plans:
    """`listed` are names or globs of the tools with side effects that a plan may call. Raises Refused."""

    def __init__(self, root: Path, listed: Sequence[str]) -> None:
        self._root = root
        self._listed = listed
        require_tools(empty_plan(root, Shelf(toolbox())), listed)

    def offers(self) -> dict[str, Offer]:
        schema = json.loads((HERE / "plan.schema.json").read_text())
        listing = "List the tools that a plan may call, what they take and return, and the rules. Call this first."
        checking = "Check a plan as run_plan would, and run nothing. Gives its problems, or the order of its nodes."
        offers = [
            Offer("list_plan_tools", listing, NO_ARGUMENTS, self._list, read_only=True),
            Offer("validate_plan", checking, schema, self._validate, read_only=True),
            Offer("run_plan", (HERE / "run_plan.md").read_text().strip(), schema, self._run),
        ]
        return {offer.name: offer for offer in offers}

    async def _list(self, _: Mapping[str, Any]) -> Answer:
        admitted = await anyio.to_thread.run_sync(self._ground)
        workflow = admitted.workflow
        vault = open_vault(workflow.secrets, self._root, os.environ)[1]
        tools = describe_tools(Allowance(workflow).callees(), vault)
        patterns = list(filter(has_wildcard, self._listed))
        rules, max_nodes = describe_rules(admitted, vault), workflow.planner.max_nodes
        return Answer({"tools": tools, "also_allowed": patterns, "rules": rules, "max_nodes": max_nodes})

    async def _validate(self, plan: Mapping[str, Any]) -> Answer:
        try:
            admitted = await anyio.to_thread.run_sync(self._admit, plan)
        except InvalidWorkflow as refusal:
            return Answer({"valid": False, "problems": problems_of(refusal.diagnostics)})
        workflow = admitted.workflow
        shape = {"waves": workflow.main.graph.waves, "rules": guards_of(workflow)}
        return Answer({"valid": True, "problems": problems_of(admitted.warnings), **shape})

    async def _run(self, plan: Mapping[str, Any]) -> Session:
        return Session(await anyio.to_thread.run_sync(self._admit, plan), Options())

    def _admit(self, plan: Mapping[str, Any]) -> Admitted:
        admitted = admit_from_model(self._ground(), Patch(None, dict(plan), "model", "ask"), None)
        if not admitted.workflow.main.nodes:
            raise Refused("the plan has no nodes; give ops a list of {op: add, id, node}")
        return admitted

    def _ground(self) -> Admitted:
        """Read afresh for each plan, so that the rules are those in force now."""
        shelf = Shelf(toolbox())
        tools = allowed_tools(empty_plan(self._root, shelf), self._listed)
        return empty_plan(self._root, shelf, planner={"tools": tools})


def problems_of(diagnostics: Sequence[Diagnostic]) -> list[dict[str, Any]]:
    return [
        {"severity": each.severity, "code": each.code, "message": each.message, "hint": each.hint}
        for each in diagnostics
    ]
