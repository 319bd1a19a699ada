"""Starts runs and waits for them. A run outlives its request, since hosts cancel a request after 60 seconds."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup

from yamldag.core.errors import Refused
from yamldag.core.states import GOOD
from yamldag.record.fold import RunRecord
from yamldag.record.folder import StateFolder
from yamldag.record.reader import Reader
from yamldag.report.report import Report
from yamldag.runtime.replay.resumption import read_record
from yamldag.runtime.session import Session
from yamldag.server.mcp.offers import Answer, Offer, ReportProgress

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
