"""One run in one process, from its first event to its report. A resume is another session of the same run."""

import asyncio
import os
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import anyio

from yamldag.core.errors import CallError
from yamldag.core.values import is_large
from yamldag.record import events
from yamldag.record.events import Event
from yamldag.record.fold import RunRecord
from yamldag.record.folder import Lock
from yamldag.record.interface import RUN_LOCKS
from yamldag.report.report import Report
from yamldag.runtime.approval_broker import ApprovalBroker
from yamldag.runtime.integrations import open_cluster, open_tracing
from yamldag.runtime.replay.origin import RunSource
from yamldag.runtime.replay.replay import Replay
from yamldag.runtime.run import Clock, Run, masked
from yamldag.runtime.scheduler import TaskScheduler
from yamldag.runtime.setup import Options, Setup, set_up
from yamldag.runtime.storage import RunStorage
from yamldag.runtime.tasks import Signals, Task
from yamldag.runtime.workflow import WorkflowResult, run_workflow
from yamldag.workflow.loader import LoadedWorkflow

if TYPE_CHECKING:
    from yamldag.providers.models import Models
    from yamldag.runtime.model_rules import GuardedModel
    from yamldag.runtime.replay.planning import Resumption

LOOK_FOR_REQUESTS_EVERY = 0.2


class Resumed(NamedTuple):
    setup: Setup
    record: RunRecord
    resumption: "Resumption"
    # Already taken.
    lock: Lock
    origin: RunSource


class Session:
    """Making one raises Refused if the run can't start, and so does `run` if the journal can't be opened."""

    def __init__(self, loaded: LoadedWorkflow, options: Options, resumed: Resumed | None = None) -> None:
        self.loaded = loaded
        self.options = options
        self.setup = resumed.setup if resumed else set_up(loaded, options, os.urandom(6).hex())
        self.record = resumed.record if resumed else RunRecord()
        self.listeners = list(options.listeners)
        self._resumed = resumed
        self._root = Task(None)
        self._scheduler: TaskScheduler | None = None
        self._canceled: str | None = None
        self._consulting: anyio.CancelScope | None = None
        self._early_events: list[tuple[str | None, events.Message]] = []
        self._run: Run | None = None
        self._call_counts = Counter(options.call_counts)
        self._opened_models: Models | None = None

    def cancel(self, reason: str, *, force: bool = False) -> None:
        """End the run early. `finally` still runs, unless forced. Call it on the run's event loop."""
        self._canceled = self._canceled or reason
        if self._consulting:
            self._consulting.cancel()
        if self._scheduler:
            self._scheduler.cancel(self._root, self._canceled, force=force)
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
        resumed = self._resumed
        storage = RunStorage(self.loaded, self.options, self.setup, resumed and resumed.lock)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(storage.close)
            stack.push_async_callback(self._close_models)
            if not await storage.wait_for_turn(lambda: self._canceled is not None, self._tell_listeners):
                report = self._report_not_started()
                if report.status == "skipped":
                    await storage.record_skip(report.record.head, report.error or "")
                return report
            if not (resumed or await self._consult_planner()):
                return self._report_not_started()
            with anyio.CancelScope() as self._consulting:
                cluster = await open_cluster(self.loaded, self.options, self.setup, stack, self._tell_listeners)
            if self._consulting.cancelled_caught:
                return self._report_not_started()
            environ = self.setup.names["env"]
            tracing = await open_tracing(self.record, environ, storage.threads, stack, self._tell_listeners)
            self.listeners += [tracing] if tracing else []
            head = self.record.head if resumed else self._new_head()
            await storage.open(head, self.loaded, resumed.origin if resumed else self._new_origin())
            stack.callback(RUN_LOCKS.reset, RUN_LOCKS.set(storage.locks_for_commands))
            async with anyio.create_task_group() as tasks:
                scheduler = TaskScheduler(tasks, self.options.concurrency or self.loaded.workflow.concurrency)
                run = self._run = self._make_run(scheduler, storage, datetime.fromisoformat(head["started"]))
                run.executor = cluster.call if cluster else None
                run.trace_variables = tracing.variables if tracing else None
                stack.push_async_callback(run.resources.close)
                broker = ApprovalBroker(
                    scheduler, storage.journal, self.options.asker, self.cancel, lambda: self._canceled
                )
                ending, active = await self._drive(run, scheduler, broker, storage, head)
            await self._end(run, broker, ending, active)
            await storage.end(run, self.record)
        return Report(self.record)

    async def _consult_planner(self) -> bool:
        """Gives False if the run was canceled meanwhile."""
        if self.options.ask is None and not self.loaded.workflow.planner.prompt:
            return True
        with anyio.CancelScope() as self._consulting:
            self.loaded = await self.options.extensions.planning().patch_before_run(
                self.loaded, self.options, self.setup, self._planners_model(), self._emit
            )
        return not self._canceled

    def _models(self) -> "Models":
        if not self._opened_models:
            from yamldag.runtime.integrations import open_models

            environ, spent = {**self.setup.names["env"], **self.setup.names["secrets"]}, self.record.tokens
            self._opened_models = open_models(self.loaded, self.options, environ, self.setup.vault, self._emit, spent)
        return self._opened_models

    def _planners_model(self) -> "GuardedModel":
        from yamldag.runtime.model_rules import GuardedModel

        return GuardedModel(self.loaded, self.options, self._models(), run_session, self._call_counts, self._emit)

    async def _close_models(self) -> None:
        if self._opened_models:
            await self._opened_models.close()

    def _emit(self, node: str | None, message: events.Message) -> None:
        """Events wait while there is no run to hold them."""
        if self._run:
            self._run.emit(node, message)
        else:
            self._early_events.append((node, message))

    def _new_origin(self) -> RunSource:
        loaded, options, setup = self.loaded, self.options, self.setup
        given, only, time = list(options.inputs), list(options.only), setup.time.isoformat()
        return RunSource(
            loaded.request,
            loaded.projects.sources,
            None,
            setup.scope["inputs"],
            given,
            only,
            options.concurrency,
            time,
            options.model,
            options.executor,
        )

    def _announce(self, run: Run, storage: RunStorage, head: events.RunStarted) -> None:
        if self._resumed:
            run.emit(None, events.RUN_RESUMED(self._resumed.resumption.event))
            run.replay = Replay(self.record, run.store)
            run.call_counts.update(self.record.call_counts)
        else:
            run.emit(None, events.RUN_STARTED(head))
            for event in self._early_events:
                run.emit(*event)
        for patch in self.loaded.patches[len(self.record.patches) :]:
            run.emit(None, events.PATCHED(patch))
        if (
            self.loaded.requirements.has_agent
            or self.loaded.workflow.planner.replan
            or any(patch["origin"] == "model" for patch in self.loaded.patches)
        ):
            self.options.extensions.planning().watch_models(
                run, self.loaded, self.options, self.setup, self._planners_model(), storage.store_patched
            )

    def _new_head(self) -> events.RunStarted:
        started = datetime.now().astimezone().isoformat()
        return {"run_id": self.setup.run_id, "workflow": self.loaded.workflow.name, "started": started}

    def _tell_listeners(self, message: str) -> None:
        for listener in self.listeners:
            listener(Event(events.NOTICE, None, 0.0, masked(events.NOTICE({"message": message}), self.setup.vault)[1]))

    def _report_not_started(self) -> Report:
        record = RunRecord()
        record.head = self._new_head()
        record.status = "canceled" if self._canceled else "skipped"
        record.error = self._canceled or f"another run of {self.loaded.workflow.name} is live, and its overlap is skip"
        return Report(record)

    def _make_run(self, scheduler: TaskScheduler, storage: RunStorage, started: datetime) -> Run:
        setup, resumed = self.setup, self._resumed
        elapsed = max(self.record.wall, (datetime.now().astimezone() - started).total_seconds()) if resumed else 0.0
        run = Run(
            setup.run_id,
            Clock(asyncio.get_running_loop().time, started, elapsed),
            scheduler,
            Signals(scheduler),
            setup.vault,
            setup.store,
            self.record,
            Replay(self.record, setup.store),
            storage.try_lock,
            setup.names,
            [self.record.apply, *self.listeners],
            self._models,
            keeps_args=bool(self.options.listeners),
            only=setup.only,
            stand_in=self.options.stand_in,
            is_test=self.options.is_test,
            has_large_value=is_large(setup.scope["inputs"]),
            call_counts=self._call_counts,
            threads=storage.threads,
        )
        if setup.names.time:
            setup.names.time.now = run.clock.wall
        storage.attach(run, resumed and resumed.resumption)
        return run

    async def _drive(
        self, run: Run, scheduler: TaskScheduler, broker: ApprovalBroker, storage: RunStorage, head: events.RunStarted
    ) -> tuple[WorkflowResult, float]:
        """Gives how the run ended, and the seconds that count toward its timeout."""
        workflow, setup = self.loaded.workflow, self.setup
        used = self.record.active if self.record.status == "waiting" else 0.0
        self._announce(run, storage, head)
        if self._resumed and run.state_store:
            with suppress(CallError):  # The first call reports it.
                await run.state_store.commit(durable=False)
        try:
            steps = run_workflow(self._root, run, workflow, setup.opened, workflow.timeout, used)
            scheduler.spawn(self._root, steps)
            self._scheduler = scheduler
            if self._canceled:
                self.cancel(self._canceled)
            self._watch(broker)
            ending = (
                self._root.result if await _until_ended_or_waiting(scheduler, broker) else WorkflowResult("waiting")
            )
            return ending, used + scheduler.alarms.active_seconds
        finally:
            self._scheduler = None
            broker.close()
            scheduler.close()

    def _watch(self, broker: ApprovalBroker) -> None:
        # Under a test's virtual time, nobody else can know of the run, and a day's wait would be all looking.
        broker.watch(None if self.options.is_test else LOOK_FOR_REQUESTS_EVERY)

    async def _end(self, run: Run, broker: ApprovalBroker, ending: WorkflowResult, active: float) -> None:
        outputs: dict[str, events.Stored] = {}
        for name, value in ending.outputs.items():
            try:
                outputs[name] = run.store.pack(value, ending.vault, name in ending.sensitive and value is not None)
            except (CallError, OSError) as problem:
                ending.status, ending.error = "failed", ending.error or f"the output '{name}' can't be kept: {problem}"
        status, error = ("failed", run.broken) if run.broken else (ending.status, ending.error)
        if run.store.missing_key:
            run.emit(
                None, events.NOTICE({"message": f"a resume can't read back what is masked: {run.store.missing_key}"})
            )
        ended: events.RunEnded = {"status": status, "error": error, "outputs": outputs, "active": active}
        if self.loaded.workflow.planner.answer and status != "waiting" and not self._canceled:
            with closing(broker), anyio.CancelScope() as self._consulting:
                self._watch(broker)
                await self.options.extensions.planning().give_answer(
                    run, self.loaded, self.options, self.setup, self._planners_model(), ended
                )
            if self._canceled:
                ended["status"], ended["error"] = "canceled", error or self._canceled
        run.emit(None, events.RUN_ENDED(ended))


async def run_session(loaded: LoadedWorkflow, options: Options) -> Report:
    return await Session(loaded, options).run()


async def _until_ended_or_waiting(scheduler: TaskScheduler, broker: ApprovalBroker) -> bool:
    while True:
        scheduler.alarms.go_on()
        scheduler.advance()
        if scheduler.finished:
            return True
        broker.tidy()
        if scheduler.only_people_can_help:
            if scheduler.break_deadlock():
                continue
            if not broker.can_go_on():
                return False
            if not scheduler.only_people_can_help:
                continue
            scheduler.alarms.pause()
        await scheduler.attention()
