"""Puts the planner's requests under the rules. To them, each request is a call of `llm` by a node named `planner`."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.core.errors import CallError, Refused
from yamldag.core.tool import Args, Context, Prompt, ToolFunction
from yamldag.providers.models import Models
from yamldag.record import events
from yamldag.report.report import Report
from yamldag.runtime.call.prepare import Call
from yamldag.runtime.setup import Options
from yamldag.workflow.loader import LoadedWorkflow, load_workflow

NODE = "planner"
ARGUMENTS = ("prompt", "system", "model")
# Runs a workflow to its end.
RunWorkflow = Callable[[LoadedWorkflow, Options], Awaitable[Report]]


class GuardedModel:
    """The planner also speaks before the run starts and after it ends, so its checks get a small run of their own."""

    def __init__(
        self,
        loaded: LoadedWorkflow,
        options: Options,
        models: Models,
        run_workflow: RunWorkflow,
        call_counts: Counter[str],
        emit: events.Emit,
    ) -> None:
        self._loaded = loaded
        self._options = options
        self._models = models
        self._run_workflow = run_workflow
        self._call_counts = call_counts
        self._emit = emit
        self.choose = models.choose
        self._allowed: Prompt | None = None

    async def ask(self, prompt: Prompt) -> str:
        """An `AskModel`. A retry is not checked again."""
        if prompt is not self._allowed:
            try:
                await self._check(prompt)
            except InvalidWorkflow as refusal:
                raise CallError("policy", "; ".join(each.message for each in refusal.diagnostics)) from None
            except Refused as refusal:
                raise CallError("policy", str(refusal)) from None
            self._allowed = prompt
        return await self._models.ask(prompt)

    @cached_property
    def _call(self) -> LoadedWorkflow:
        node = {"tool": "llm", "args": {name: f"$<inputs.{name}>" for name in ARGUMENTS}}
        mapping = {"name": self._loaded.workflow.name, "inputs": dict.fromkeys(ARGUMENTS, ""), "nodes": {NODE: node}}
        request = self._loaded.request._replace(path=None, mapping=mapping, patches=())
        return load_workflow(request, self._loaded.projects, self._loaded.rule_caches)

    async def _check(self, prompt: Prompt) -> None:
        if not self._call.workflow.main.nodes[NODE].guards:
            return
        arguments = self._models.masked(prompt).as_arguments(self._models.choose(prompt.model))
        options = replace(self._options, inputs=arguments, only=(), listeners=(), journal=False, ask=None)
        options = replace(options, executor="local", is_scheduled=False, stand_in=_stop_short)
        options.call_counts = self._call_counts
        report = await self._run_workflow(self._call, options)
        node = report.record.nodes[NODE]
        if node.counted:
            self._call_counts.update(node.counted)
            self._emit(None, events.COUNTED({"rules": list(node.counted)}))
        if report.status == "waiting":
            raise Refused("a rule asks a person to approve what the planner sends, and nobody is at the terminal")
        if node.status != "success":
            raise Refused(node.error["message"] if node.error else node.reason)


def _stop_short(call: Call) -> ToolFunction | None:
    """The checks are made for real, and the request itself only once they have passed."""
    return None if call.node_run.is_check else _nothing


async def _nothing(args: Args, context: Context) -> Any:
    return ""
