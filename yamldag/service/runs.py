"""Stored runs: finding their journal, and giving them a person's word."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from yamldag.core.diagnostics import listing
from yamldag.core.errors import AlreadySettled, Refused, missing_extra
from yamldag.core.ids import glob_matcher
from yamldag.record.database import CANCEL
from yamldag.record.fold import NodeRecord, RunRecord
from yamldag.record.folder import NAME, StateFolder
from yamldag.record.reader import Reader, RunRow
from yamldag.runtime.approval_broker import Answer, answer_of
from yamldag.runtime.integrations import Executor, Extensions, Planning
from yamldag.runtime.replay.origin import root_of
from yamldag.runtime.replay.resumption import read_record
from yamldag.runtime.setup import open_vault
from yamldag.workflow.project import Project, find_root

# `finally` gets 60s, and its processes a few more.
CANCEL_PATIENCE = 70
LOOK_EVERY = 0.05


def state_at(folder: Path) -> StateFolder:
    """The project's. With no yamldag.yaml or .git, a workflow's own folder is its root, so look around too."""
    root = find_root(folder)
    state = StateFolder(root, os.environ)
    if state.database.exists() or not state.is_in_project or (root / "yamldag.yaml").exists():
        return state
    nearby = [*folder.glob(f"*/{NAME}/journal.db")]
    return StateFolder(nearby[0].parent.parent, os.environ) if len(nearby) == 1 else state


@contextmanager
def stored_run(name: str) -> Iterator[tuple[Reader, RunRow]]:
    with Reader(state_at(Path.cwd())) as reader:
        yield reader, reader.find(name)


def unanswered(record: RunRecord, answers: Mapping[str, object]) -> list[NodeRecord]:
    waiting = [node for node in record.nodes.values() if node.status == "waiting"]
    return [node for node in waiting if node.question and node.question["ticket"] not in answers]


def decide(
    reader: Reader, run: RunRow, pattern: str, approved: bool, comment: str | None, by: str | None = None
) -> list[NodeRecord]:
    """Answer the approvals that wait now, and no later ones. A loop's or a guarded node's id names those inside it."""
    record = read_record(reader, run)
    waiting, matches = unanswered(record, reader.answers(run)), glob_matcher([pattern])
    chosen = [
        node for node in waiting if matches(node.id) or (node.part in ("items", "checks") and node.parent == pattern)
    ]
    asked = (node for node in record.nodes.values() if node.question and (matches(node.id) or node.parent == pattern))
    if not chosen and (settled := next(asked, None)):
        raise AlreadySettled(f"{settled.id} of run {run.id} is already settled; see `yamldag show {run.id}`")
    if not chosen:
        what = (
            f"these wait: {listing(node.id for node in waiting)}; `yamldag show {run.id}` lists them"
            if waiting
            else f"none waits, and it is {record.status}"
        )
        raise Refused(f"no unanswered approval of run {run.id} matches '{pattern}'; {what}")
    record_decision(reader, run, chosen, answer_of(approved, comment, by))
    return chosen


def record_decision(reader: Reader, run: RunRow, chosen: Sequence[NodeRecord], answer: Answer) -> None:
    """Raises Refused, with nothing recorded, if one has timed out or has an answer."""
    questions = {node.id: node.question for node in chosen if node.question}
    if late := [node_id for node_id, each in questions.items() if answer["at"] > each.get("deadline", math.inf)]:
        raise AlreadySettled(
            f"the time to answer {listing(late)} has passed. `yamldag resume {run.id}` goes on without it, "
            "and --rerun asks again"
        )
    if answer["comment"]:
        origin = reader.origin(run)
        vault = open_vault(origin["secrets"], root_of(origin, reader.state), os.environ)[1]
        answer = {**answer, "comment": vault.mask(answer["comment"])}
    if not reader.record_answers(run, {each["ticket"]: answer for each in questions.values()}):
        raise AlreadySettled(f"it is already settled: someone else answered first; see `yamldag show {run.id}`")


def cancel_live(reader: Reader, run: RunRow) -> bool:
    """Tell a live run to end, and wait for that. Gives whether it has."""
    reader.record_answers(run, {CANCEL: answer_of(False)})
    deadline = time.monotonic() + CANCEL_PATIENCE
    while reader.is_live(run):
        if time.monotonic() > deadline:
            return False
        time.sleep(LOOK_EVERY)
    return True


# Gives sessions the planner and the Dask executor. Both are imported on first use, to keep start-up fast.


def _planning() -> Planning:
    from yamldag.planner import planning

    return planning


def _executor(address: str, run_id: str, project: Project, notify: Callable[[str], None]) -> Executor:
    try:
        from yamldag.executors.cluster import Cluster
    except ImportError:
        raise Refused(missing_extra("dask", "an executor needs Dask")) from None
    return Cluster(address, run_id, project.root, project.settings, notify)


EXTENSIONS = Extensions(_planning, _executor)
