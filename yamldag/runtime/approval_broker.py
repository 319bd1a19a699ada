"""Where people's word reaches a live run: answers to approvals, and a request to cancel."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

from yamldag.record.database import CANCEL
from yamldag.record.writer import Writer
from yamldag.runtime.call.approval import ApprovalRequest
from yamldag.runtime.node_run import NodeRun
from yamldag.runtime.scheduler import TaskScheduler
from yamldag.runtime.tasks import Task

# `{approved, by, comment, at}`
Answer = dict[str, Any]
# Asks someone at hand. None means that nobody is there any more.
Asker = Callable[[ApprovalRequest], Awaitable[Answer | None]]


class ApprovalBroker:
    def __init__(
        self,
        scheduler: TaskScheduler,
        journal: Writer | None,
        asker: Asker | None,
        cancel: Callable[[str], None],
        why_canceled: Callable[[], str | None],
    ) -> None:
        self._scheduler = scheduler
        self._journal = journal
        self._asker = asker
        self._cancel = cancel
        self._why_canceled = why_canceled
        self._answers: dict[str, Answer] = {}
        self._waiting: dict[str, tuple[Task, ApprovalRequest]] = {}
        self._asking: tuple[str, asyncio.Future[Answer | None]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        scheduler.on_park = self._receive

    def watch(self, every: float | None) -> None:
        """Look for other processes' requests now, and again and again."""
        self._look()
        if every and self._journal:
            self._timer = asyncio.get_running_loop().call_later(every, self.watch, every)

    def can_go_on(self) -> bool:
        """Asked when only approvals hold the run up."""
        self._look()
        # A canceled run must end too, so its `finally` is approved by someone at hand or not at all.
        canceled = None if self._asking else self._why_canceled()
        for task in list(self._scheduler.parked):
            if isinstance(task, NodeRun) and (cause := _stop_above(task) or canceled):
                self._scheduler.cancel(task, cause)
        return self._asking is not None or not self._scheduler.only_people_can_help

    def tidy(self) -> None:
        """Drop a question that was answered elsewhere or withdrawn, and put the next."""
        if self._asking and not self._is_open(self._asking[0]):
            self._asking[1].cancel()
        elif self._asker and not self._asking:
            for ticket in list(self._waiting):
                if self._is_open(ticket):
                    self._asking = ticket, asyncio.ensure_future(self._asker(self._waiting[ticket][1]))
                    self._asking[1].add_done_callback(self._on_reply)
                    return
                del self._waiting[ticket]

    def close(self) -> None:
        self._asker = None
        if self._timer:
            self._timer.cancel()
        if self._asking:
            self._asking[1].cancel()

    def _receive(self, task: Task, request: ApprovalRequest) -> None:
        self._waiting[request.ticket] = (task, request)
        self._deliver(request.ticket)

    def _is_open(self, ticket: str) -> bool:
        return ticket in self._waiting and self._waiting[ticket][0] in self._scheduler.parked

    def _look(self) -> None:
        for ticket, answer in (self._journal.new_requests() if self._journal else {}).items():
            if ticket == CANCEL:
                self._cancel(f"the run was canceled by {answer['by']}")
            else:
                self._answers.setdefault(ticket, answer)
                self._deliver(ticket)

    def _deliver(self, ticket: str) -> None:
        if ticket in self._answers and self._is_open(ticket):
            self._scheduler.wake(self._waiting.pop(ticket)[0], dict(self._answers[ticket]))

    def _on_reply(self, reply: asyncio.Future[Answer | None]) -> None:
        assert self._asking
        ticket, self._asking = self._asking[0], None
        if not reply.cancelled():
            self._look()
            if (answer := reply.result()) is None:
                self._asker = None
            elif ticket not in self._answers:
                if answer["comment"] and isinstance(asker := self._waiting[ticket][0], NodeRun):
                    answer["comment"] = asker.run.vault.mask(answer["comment"])
                self._answers[ticket] = answer
                if self._journal:
                    self._journal.record_answer(ticket, answer)
                self._deliver(ticket)
        self._scheduler.call_attention()


def _stop_above(node_run: NodeRun) -> str | None:
    """A stopped run must end, not wait for an approval of work that can't start."""
    return next((each.frame.stopped for each in node_run.lineage() if each.frame.stopped), None)


def answer_of(approved: bool, comment: str | None = None, by: str | None = None) -> Answer:
    import getpass

    try:
        by = by or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        by = f"uid {os.getuid()}"
    return {"approved": approved, "by": by, "comment": comment, "at": time.time()}
