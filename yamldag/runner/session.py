"""One run in one process, from its first event to its report."""

import asyncio
import os
from contextlib import suppress
from datetime import datetime
from typing import Any

import anyio

from yamldag.admission import Admitted
from yamldag.calls.run import Run
from yamldag.calls.steps import Strand
from yamldag.composites.workflow import Ending, run_workflow
from yamldag.core.clock import Clock
from yamldag.core.errors import CallError, Refused
from yamldag.report.record import RunRecord
from yamldag.report.report import Report
from yamldag.runner.scheduler import TaskScheduler
from yamldag.runner.setup import Options, set_up
from yamldag.secrets import SENSITIVE, Store


class Session:
    """Making one raises Refused if the run can't start."""

    def __init__(self, admitted: Admitted, options: Options) -> None:
        self.admitted = admitted
        self.options = options
        self.started = datetime.now().astimezone()
        self.setup = set_up(admitted, options, os.urandom(6).hex(), options.time or self.started)
        self.record = RunRecord()
        self.listeners = [self.record.apply, *options.listeners]
        self._root = Strand(None)
        self._scheduler: TaskScheduler | None = None
        self._canceled: str | None = None

    def cancel(self, reason: str, *, force: bool = False) -> None:
        """End the run early. `finally` still runs, unless forced. Call it on the run's event loop."""
        self._canceled = self._canceled or reason
        if self._scheduler:
            self._scheduler.halt(self._root, self._canceled, force=force)
            self._scheduler.call_attention()

    async def run(self) -> Report:
        """Cancelling this cancels the run cleanly: it has a task of its own, which is told and then awaited."""
        task = asyncio.ensure_future(self._conduct())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self.cancel("the run was canceled")
            with anyio.CancelScope(shield=True):
                while not task.done():
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([task])
            raise

    async def _conduct(self) -> Report:
        self._make_scratch_folder()
        workflow, setup = self.admitted.workflow, self.setup
        async with anyio.create_task_group() as tasks:
            scheduler = TaskScheduler(tasks, self.options.concurrency or workflow.concurrency)
            run = self._open(scheduler)
            try:
                steps = run_workflow(self._root, run, workflow, setup.scope, setup.variables, workflow.timeout)
                scheduler.spawn(self._root, steps)
                self._scheduler = scheduler
                if self._canceled:
                    self.cancel(self._canceled)
                await self._drive(scheduler)
                self._end(run, self._root.result)
            finally:
                self._scheduler = None
                scheduler.close()
                run.threads.close()
                with anyio.CancelScope(shield=True):
                    await run.resources.close()
        return Report(self.record)

    def _make_scratch_folder(self) -> None:
        if self.setup.demands.scratch_folder:
            try:
                self.setup.state.make("runs", self.setup.run_id, "scratch")
            except OSError as problem:
                raise Refused(f"run.dir can't be made: {problem}; set YAMLDAG_HOME to a writable folder") from None

    def _open(self, scheduler: TaskScheduler) -> Run:
        setup, workflow = self.setup, self.admitted.workflow
        run = Run(
            setup.run_id,
            Clock(asyncio.get_running_loop().time, self.started),
            scheduler,
            setup.vault,
            Store(setup.vault, lambda: setup.state.make("runs", setup.run_id, "blobs")),
            setup.names,
            self.listeners,
            only=setup.only,
            stand_in=self.options.stand_in,
        )
        head = {"run_id": run.id, "workflow": workflow.name, "started": self.started.isoformat()}
        run.emit("run_started", None, head)
        return run

    async def _drive(self, scheduler: TaskScheduler) -> None:
        while True:
            scheduler.advance()
            if scheduler.finished:
                return
            await scheduler.attention()

    def _end(self, run: Run, ending: Ending) -> None:
        outputs: dict[str, Any] = {}
        for name, value in ending.outputs.items():
            try:
                hidden = self.admitted.workflow.outputs[name].sensitive and value is not None
                outputs[name] = SENSITIVE if hidden else run.store.pack(value)
            except (CallError, OSError) as problem:
                ending.status, ending.error = "failed", ending.error or f"the output '{name}' can't be kept: {problem}"
        run.emit("run_ended", None, {"status": ending.status, "error": ending.error, "outputs": outputs})
