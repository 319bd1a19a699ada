"""Each workflow of the project as a tool."""

import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.core.ids import has_wildcard
from yamldag.core.json_text import read_json
from yamldag.core.states import GOOD
from yamldag.core.values import Constant
from yamldag.language.schemas.subschema import map_subschemas
from yamldag.planner.limits import load_model_patch
from yamldag.planner.request import describe_rules
from yamldag.record.fold import RunRecord
from yamldag.record.folder import StateFolder
from yamldag.record.reader import Reader
from yamldag.report.plan import guards_of
from yamldag.report.report import Report
from yamldag.runtime.replay.resumption import read_record
from yamldag.runtime.session import Session
from yamldag.runtime.setup import open_vault
from yamldag.service.loading import (
    allowed_tools,
    empty_plan,
    load_each,
    load_source,
    require_tools,
    toolbox,
    workflow_files,
)
from yamldag.service.runs import RunService, run_options
from yamldag.workflow.catalogue import describe_tools
from yamldag.workflow.loader import LoadedWorkflow
from yamldag.workflow.model import CompiledWorkflow, Declaration
from yamldag.workflow.patches import Patch
from yamldag.workflow.project import ProjectCache
from yamldag.workflow.protection import AllowedTools

# The tools that the server offers, and their answers.


# Sends the host a progress notification with this message.
ReportProgress = Callable[[str], Awaitable[None]]


class Answer(NamedTuple):
    data: dict[str, Any]
    is_error: bool = False


class Offer(NamedTuple):
    name: str
    description: str
    schema: Mapping[str, Any]
    # Gives the answer, a run for the server to start, or the id of one to wait for. Raises Refused.
    call: Callable[[Mapping[str, Any]], Awaitable[Answer | Session | str]]
    read_only: bool = False


# What model providers take as a tool's name.
NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
LONGEST_NAME = 64


def workflow_offers(root: Path, taken: Collection[str], leave_out: Callable[[Path, str], None]) -> dict[str, Offer]:
    offers: dict[str, Offer] = {}
    for path, loaded in load_each(workflow_files(root), root):
        if isinstance(loaded, InvalidWorkflow):
            leave_out(path, next(str(each) for each in loaded.diagnostics if each.severity == "error"))
            continue
        workflow = loaded.workflow
        names = map(_tool_name, (workflow.name, str(path.relative_to(root).with_suffix(""))))
        if name := next((each for each in names if each not in offers and each not in taken), None):
            offers[name] = Offer(name, _description(workflow), input_schema(workflow), partial(_run, path, root))
        else:
            leave_out(path, f"there already is a tool '{workflow.name}'; give the workflow another name")
    return offers


def _tool_name(text: str) -> str:
    return NOT_IN_A_NAME.sub("_", text)[-LONGEST_NAME:]


def _description(workflow: CompiledWorkflow) -> str:
    return str(workflow.source.get("description") or f"Run the workflow {workflow.name}.").strip()


async def _run(path: Path, root: Path, given: Mapping[str, Any]) -> Session:
    """The files are read again, so that the rules are those in force now."""
    loaded = await anyio.to_thread.run_sync(load_source, path, ProjectCache(toolbox()))
    return RunService("mcp", confine_to=root).start(loaded, run_options(given))


def input_schema(workflow: CompiledWorkflow) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: _property(name, declared) for name, declared in workflow.inputs.items()},
        "required": [name for name, declared in workflow.inputs.items() if declared.default is None],
        "additionalProperties": False,
    }


def _property(name: str, declared: Declaration) -> Any:
    """A default is shown only if it is a value: a model would copy a reference as it stands."""
    is_value = type(declared.default) is Constant and declared.default.value is not None
    schema = {key: value for key, value in declared.schema.items() if key != "default" or is_value}
    return _moved(schema, f"#/properties/{name}")


def _moved(schema: Any, place: str) -> Any:
    """An input's pointers start from its own schema, which now stands inside a larger one."""
    if not isinstance(schema, Mapping):
        return schema
    moved = map_subschemas(schema, lambda inner, _: _moved(inner, place))
    if (pointer := moved.get("$ref", "")) == "#" or pointer.startswith("#/"):
        moved["$ref"] = place + pointer[1:]
    return moved


# Plans by the calling model: patches on an empty workflow, under the limits of any model's patch.


HERE = Path(__file__).parent
NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


class Plans:
    """`listed` are names or globs of the tools with side effects that a plan may call. Raises Refused."""

    def __init__(self, root: Path, listed: Sequence[str]) -> None:
        self._root = root
        self._listed = listed
        require_tools(empty_plan(root, ProjectCache(toolbox())), listed)

    def offers(self) -> dict[str, Offer]:
        schema = read_json((HERE / "plan.schema.json").read_text())
        listing = "List the tools that a plan may call, what they take and return, and the rules. Call this first."
        checking = "Check a plan as run_plan would, and run nothing. Gives its problems, or the order of its nodes."
        offers = [
            Offer("list_plan_tools", listing, NO_ARGUMENTS, self._list, read_only=True),
            Offer("validate_plan", checking, schema, self._validate, read_only=True),
            Offer("run_plan", (HERE / "run_plan.md").read_text().strip(), schema, self._run),
        ]
        return {offer.name: offer for offer in offers}

    async def _list(self, _: Mapping[str, Any]) -> Answer:
        loaded = await anyio.to_thread.run_sync(self._ground)
        workflow = loaded.workflow
        vault = open_vault(workflow.secrets, self._root, os.environ)[1]
        tools = describe_tools(AllowedTools(workflow).callees(), vault)
        patterns = list(filter(has_wildcard, self._listed))
        rules, max_nodes = describe_rules(loaded, vault), workflow.planner.max_nodes
        return Answer({"tools": tools, "also_allowed": patterns, "rules": rules, "max_nodes": max_nodes})

    async def _validate(self, plan: Mapping[str, Any]) -> Answer:
        try:
            loaded = await anyio.to_thread.run_sync(self._load_workflow, plan)
        except InvalidWorkflow as refusal:
            return Answer({"valid": False, "problems": problems_of(refusal.diagnostics)})
        workflow = loaded.workflow
        shape = {"waves": workflow.main.graph.waves, "rules": guards_of(workflow)}
        return Answer({"valid": True, "problems": problems_of(loaded.warnings), **shape})

    async def _run(self, plan: Mapping[str, Any]) -> Session:
        return RunService("mcp").start(await anyio.to_thread.run_sync(self._load_workflow, plan), run_options())

    def _load_workflow(self, plan: Mapping[str, Any]) -> LoadedWorkflow:
        loaded = load_model_patch(self._ground(), Patch(None, dict(plan), "model", "ask"), None)
        if not loaded.workflow.main.nodes:
            raise Refused("the plan has no nodes; give ops a list of {op: add, id, node}")
        return loaded

    def _ground(self) -> LoadedWorkflow:
        """Read afresh for each plan, so that the rules are those in force now."""
        projects = ProjectCache(toolbox())
        tools = allowed_tools(empty_plan(self._root, projects), self._listed)
        return empty_plan(self._root, projects, planner={"tools": tools})


def problems_of(diagnostics: Sequence[Diagnostic]) -> list[dict[str, Any]]:
    return [
        {"severity": each.severity, "code": each.code, "message": each.message, "hint": each.hint}
        for each in diagnostics
    ]


# Starts runs and waits for them. A run outlives its request, since hosts cancel a request after 60 seconds.


UNSUCCESSFUL = ("failed", "canceled", "skipped")
PROGRESS_SECONDS = 2.0
RUN_ID = re.compile("[0-9a-f]{12}")
WAIT_SCHEMA = {
    "type": "object",
    "properties": {"run_id": {"description": "From an answer with the status running.", "type": "string"}},
    "required": ["run_id"],
    "additionalProperties": False,
}


def wait_offer(name: str) -> Offer:
    async def run_id(given: Mapping[str, Any]) -> str:
        if not isinstance(found := given.get("run_id"), str):
            raise Refused(f"{name} needs a run_id, as text")
        return found

    about = "Wait for a run that is still running, and get its result. It starts nothing, so it is safe to call again."
    return Offer(name, about, WAIT_SCHEMA, run_id, read_only=True)


class _LiveRun:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.scope = anyio.CancelScope()
        self.ended = anyio.Event()
        self.result: Report | Exception | None = None


class Runs:
    """Runs are tasks of `tasks`, and end with it. Each `deadline` is a time on the event loop's clock."""

    def __init__(self, root: Path, tasks: TaskGroup, wait_tool: Callable[[], str]) -> None:
        self._state = StateFolder(root, os.environ)
        self._tasks = tasks
        self._wait_tool = wait_tool
        # A run stays here until its result can be read from the journal, or has been collected.
        self._live: dict[str, _LiveRun] = {}

    async def start(self, session: Session, deadline: float, report_progress: ReportProgress) -> Answer:
        """Cancelling this cancels the run, since its caller would never learn the run's id."""
        run_id = session.setup.run_id
        run = self._live[run_id] = _LiveRun(session)
        self._tasks.start_soon(self._execute, run_id, run)
        try:
            return await self.wait(run_id, deadline, report_progress)
        except BaseException:
            run.scope.cancel()
            raise

    async def wait(self, run_id: str, deadline: float, report_progress: ReportProgress) -> Answer:
        """Cancelling this leaves the run alone. Raises Refused."""
        run = self._live.get(run_id)
        while True:
            if run and run.result:
                self._live.pop(run_id, None)
                if isinstance(run.result, Exception):
                    raise run.result
                return _answer(run.result)
            if run and run.ended.is_set():
                run = None
            record = run.session.record if run else await anyio.to_thread.run_sync(self._stored, run_id)
            if not run and record.status != "running":
                return _answer(Report(record))
            progress = f"{record.ended_count:,} of {len(record.nodes):,} nodes have ended"
            if (left := deadline - anyio.current_time()) <= 0:
                step = f"Do not start it again. Call {self._wait_tool()} with this run_id for its result."
                return Answer({"run_id": run_id, "status": "running", "progress": progress, "next": step})
            await report_progress(f"run {run_id}: {progress}")
            with anyio.move_on_after(min(left, PROGRESS_SECONDS)):
                await (run.ended.wait() if run else anyio.sleep_forever())

    async def _execute(self, run_id: str, run: _LiveRun) -> None:
        with run.scope:
            try:
                run.result = await run.session.run()
            except Exception as problem:
                run.result = problem
        if run.result is None or (isinstance(run.result, Report) and run.result.record.nodes):
            self._live.pop(run_id, None)
        run.ended.set()

    def _stored(self, run_id: str) -> RunRecord:
        """Unlike on the command line, a prefix or `last` finds nothing: a caller sees only runs whose id it has."""
        if RUN_ID.fullmatch(run_id):
            with Reader(self._state) as reader:
                return read_record(reader, reader.find(run_id))
        raise Refused(f"'{run_id}' is not a run's id; give the run_id of an earlier answer")


def _answer(report: Report) -> Answer:
    data = {"run_id": report.run_id, "status": report.status, "outputs": _outputs(report), "report": report.brief()}
    if step := _step_for_a_person(report):
        data["next"] = step
    return Answer(data, report.status in UNSUCCESSFUL)


def _outputs(report: Report) -> dict[str, Any]:
    """A plan declares no outputs, so those of its last nodes stand for them."""
    if not any(patch["trigger"] == "ask" for patch in report.patches):
        return {name: shown for name, (shown, _) in report.record.outputs.items()}
    nodes = [node for node in report.record.nodes.values() if node.parent is None and node.part == "nodes"]
    needed = {name for node in nodes for name in node.needs}
    return {node.id: node.output for node in nodes if node.id not in needed and node.status in GOOD}


def _step_for_a_person(report: Report) -> str | None:
    run = report.run_id
    if any(node.in_doubt for node in report.record.nodes.values()):
        return (
            "A call is in doubt: it may have taken effect. Do not run this again. "
            f"Only a person can settle it, starting with `yamldag show {run}`."
        )
    if report.status == "waiting":
        return (
            "The run waits for approval. Do not run it again. Only a person can approve: "
            f"`yamldag show {run}` lists what waits, for `yamldag approve {run} ID` and then `yamldag resume {run}`."
        )
    return None
