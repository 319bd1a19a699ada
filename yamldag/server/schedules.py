"""A project's schedules, kept as its files change."""

import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from yamldag.core.errors import Refused, describe_exception
from yamldag.record.database import journal_errors
from yamldag.record.folder import Lock, StateFolder
from yamldag.record.writer import scheduled_state
from yamldag.runtime.node_run import digest
from yamldag.runtime.setup import Options
from yamldag.service.runs import run_options
from yamldag.workflow.loader import LoadedWorkflow

# Who runs a scheduled time.


@contextmanager
def claimed(loaded: LoadedWorkflow, time: datetime, even_if_skipped: bool = False) -> Iterator[bool]:
    """Whether the caller is to run this time. The run enters it in the record, so a crash before that loses none."""
    state, identity = StateFolder(loaded.project.root, os.environ), loaded.workflow.identity
    moment = int(time.timestamp())
    lock = Lock(state, f"time-{digest(identity, str(moment))}")
    with journal_errors(state):
        is_ours = lock.take()
    try:
        yield is_ours and scheduled_state(state, identity, moment) in (None, "skipped" if even_if_skipped else None)
    finally:
        lock.release()


def options_for(loaded: LoadedWorkflow, time: datetime, is_late: bool) -> Options:
    """A time that is made up for later waits for a live run to end, since being skipped would defeat its purpose."""
    assert loaded.workflow.schedule
    return run_options(loaded.workflow.schedule.inputs, time=time, is_scheduled=True, waits_its_turn=is_late)


# Runs a workflow to its end. It may raise Refused.
Launch = Callable[[LoadedWorkflow, Options], Awaitable[object]]
# A time that is met this late, as on a busy machine, was not missed.
ON_TIME = timedelta(seconds=60)


class Timetable:
    """Its owner calls `tick` about once a second, with the project's valid workflows as they are then."""

    def __init__(self, tasks: TaskGroup, launch: Launch, log: Callable[[str], None]) -> None:
        self._tasks = tasks
        self._launch = launch
        self._log = log
        # For each file, the schedule that was last seen, and its next time.
        self._next: dict[Path, tuple[object, datetime | None]] = {}
        self._latest: dict[Path, LoadedWorkflow] = {}
        # The times that a workflow still has to make up for, one after another.
        self._backlog: dict[Path, deque[datetime]] = {}
        self._is_stopped = False

    def next_time(self, path: Path) -> datetime | None:
        return self._next[path][1] if path in self._latest and path in self._next else None

    def tick(self, workflows: Sequence[LoadedWorkflow], now: datetime) -> None:
        if self._is_stopped:
            return
        self._latest = {each.workflow.path: each for each in workflows if each.workflow.path and each.workflow.schedule}
        for path, loaded in self._latest.items():
            if due := self._due(path, loaded, now):
                self._take_on(path, loaded, due, now)

    def stop(self) -> None:
        """Start nothing more."""
        self._is_stopped, self._latest = True, {}

    def _due(self, path: Path, loaded: LoadedWorkflow, now: datetime) -> list[datetime]:
        schedule, now = loaded.workflow.schedule, now.astimezone(UTC)
        assert schedule
        seen, time = self._next.get(path, (None, None))
        if seen != schedule[:3]:
            time = next(schedule.times_after(now - timedelta(seconds=schedule.catchup)), None)
        elif time and now - time > _reach(loaded):
            # The machine slept, or the file was broken for a while.
            time = next(schedule.times_after(now - _reach(loaded)), None)
        due = []
        if time and time <= now:
            following = schedule.times_after(time)
            while time and time <= now:
                due.append(time)
                time = next(following, None)
        self._next[path] = schedule[:3], time
        return due

    def _take_on(self, path: Path, loaded: LoadedWorkflow, due: list[datetime], now: datetime) -> None:
        """Runs that outlast their interval never catch up, so no time joins a backlog that has fallen out of reach."""
        backlog, is_on_time = self._backlog.get(path), len(due) == 1 and now - due[0] <= ON_TIME
        if is_on_time and (backlog is None or (backlog and now - backlog[0] > _reach(loaded))):
            self._tasks.start_soon(self._run, path, due[0], False)
        elif backlog is None:
            self._backlog[path] = deque(due)
            self._tasks.start_soon(self._catch_up, path)
        else:
            backlog += due

    async def _catch_up(self, path: Path) -> None:
        try:
            while self._backlog[path] and path in self._latest:
                await self._run(path, self._backlog[path].popleft(), is_late=True)
        finally:
            if left := self._backlog.pop(path):
                # The file is broken or gone. These are due again once it is back.
                self._next[path] = self._next[path][0], left[0]

    async def _run(self, path: Path, time: datetime, is_late: bool) -> None:
        if not (loaded := self._latest.get(path)):
            return
        try:
            with ExitStack() as stack:
                if await anyio.to_thread.run_sync(stack.enter_context, claimed(loaded, time)):
                    await self._launch(loaded, options_for(loaded, time, is_late))
        except Exception as problem:
            cause = problem if isinstance(problem, Refused) else describe_exception(problem)
            self._log(f"{loaded.workflow.name} did not run for {time.isoformat()}: {cause}")


def _reach(loaded: LoadedWorkflow) -> timedelta:
    """How long after its time a run may still start."""
    assert loaded.workflow.schedule
    return max(timedelta(seconds=loaded.workflow.schedule.catchup), ON_TIME)
