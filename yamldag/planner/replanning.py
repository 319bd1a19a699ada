"""A repair after a failure. The failed node's dependants hold while the planner thinks; other branches go on."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from yamldag.planner.limits import RunProgress, growth, load_model_patch
from yamldag.planner.proposals import NO_PLANNER, Verdict, consult
from yamldag.planner.request import Planner, plan_request
from yamldag.record import events
from yamldag.record.fold import RunRecord
from yamldag.runtime.node_run import NodeRun
from yamldag.runtime.run import Run
from yamldag.secrets.keys import digest_of
from yamldag.workflow.loader import LoadedWorkflow
from yamldag.workflow.model import CompiledWorkflow, Node
from yamldag.workflow.patches import Patch


class Replanner:
    """`require` raises InvalidWorkflow if the run lacks what a patch needs; `store` keeps an accepted one."""

    def __init__(
        self,
        loaded: LoadedWorkflow,
        planner: Planner | None,
        run: Run,
        record: RunRecord,
        require: Callable[[LoadedWorkflow], None],
        store: Callable[[LoadedWorkflow], None],
    ) -> None:
        self._loaded = loaded
        self._planner = planner
        self._run = run
        self._record = record
        self._require = require
        self._store = store
        self._one_at_a_time = asyncio.Lock()
        self._left = loaded.workflow.planner.replan - record.replans

    async def replan(
        self, node_run: NodeRun, has_started: Callable[[str], bool], adopt: Callable[[CompiledWorkflow], None]
    ) -> None:
        """If another node's patch deals with this one meanwhile, its strand is halted, and this with it."""
        async with self._one_at_a_time:
            if self._left <= 0 or node_run.frame.stopped:
                return
            verdict = await self._consult(node_run, has_started) if self._planner else Verdict(None, NO_PLANNER)
            if node_run.frame.stopped:
                verdict = Verdict(None, "the run was stopped meanwhile")
            if not verdict.loaded:
                self._run.emit(None, events.NOTICE({"message": f"no replan for {node_run.id}: {verdict.why}"}))
                return
            self._run.model_nodes += growth(self._loaded.workflow, verdict.loaded.workflow)
            self._loaded = verdict.loaded
            self._store(verdict.loaded)
            self._run.emit(None, events.PATCHED(verdict.loaded.patches[-1]))
            adopt(verdict.loaded.workflow)

    async def _consult(self, node_run: NodeRun, has_started: Callable[[str], bool]) -> Verdict:
        assert self._planner
        self._left -= 1
        self._run.emit(node_run.id, events.REPLANNING({}))
        workflow, vault = self._loaded.workflow, self._run.vault
        goal = workflow.source.get("description", workflow.name)
        request = plan_request(self._loaded, "failure", goal, node_run.frame.scope["inputs"], self._record, vault)

        def load_workflow(proposal: object) -> LoadedWorkflow:
            nodes = [self._record.nodes[name] for name in workflow.main.nodes]
            failures = {node.id: node.error for node in nodes if node.status == "failed"}
            patch = Patch(None, proposal, "model", "failure", failures)
            patched = load_model_patch(self._loaded, patch, self._progress(has_started))
            self._require(patched)
            return patched

        return await consult(self._planner, request, load_workflow, self._run.emit, vault)

    def _progress(self, has_started: Callable[[str], bool]) -> RunProgress:
        only, nodes = self._run.only, self._loaded.workflow.main.nodes
        return RunProgress(
            lambda name, op: self._why_fixed(name, op) if has_started(name) else None,
            self._was_made,
            self._run.model_nodes,
            {name for name, node in nodes.items() if only and name not in only and not node.entry.added_by_model},
        )

    def _why_fixed(self, name: str, op: Mapping[str, Any]) -> str | None:
        record, node = self._record.nodes[name], self._loaded.workflow.main.nodes[name]
        if record.status != "failed" or not record.error:
            return "has already started"
        if record.in_doubt:
            return "is in doubt, which only a person can settle"
        if record.error["kind"] in ("policy", "conflict") or record.site in self._record.refusals:
            return "was refused by a rule, a person or a once key"
        if node.agent_tools and record.has_acted_inside:
            return "is an agent with side effects behind it"
        if op["op"] == "update" and node.child and record.start is not None:
            return "is a workflow that has begun, whose finished work must not be redone"
        items = node.entry.source.get("foreach")
        if op.get("node", {}).get("foreach", items) != items and (record.has_acted_inside or record.in_doubt):
            return "has items with side effects behind it, so its foreach is fixed"
        return None

    def _was_made(self, node: Node) -> bool:
        known = node.idempotent is False and not node.tool_call.bound
        return known and (node.tool, digest_of(node.tool_call.static)) in (self._run.made or ())
