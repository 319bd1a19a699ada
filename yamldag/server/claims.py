"""Who runs a scheduled time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from yamldag.record.database import explained
from yamldag.record.folder import StateFolder
from yamldag.record.locks import Lock
from yamldag.record.scheduled import state_of
from yamldag.runtime.node_run import digest
from yamldag.runtime.setup import Options
from yamldag.workflow.loader import Admitted


@contextmanager
def claimed(admitted: Admitted, time: datetime, even_if_skipped: bool = False) -> Iterator[bool]:
    """Whether the caller is to run this time. The run enters it in the record, so a crash before that loses none."""
    state, identity = StateFolder(admitted.project.root, os.environ), admitted.workflow.identity
    moment = int(time.timestamp())
    lock = Lock(state, f"time-{digest(identity, str(moment))}")
    with explained(state):
        is_ours = lock.take()
    try:
        yield is_ours and state_of(state, identity, moment) in (None, "skipped" if even_if_skipped else None)
    finally:
        lock.release()


def options_for(admitted: Admitted, time: datetime, is_late: bool) -> Options:
    """A time that is made up for later waits for a live run to end, since being skipped would defeat its purpose."""
    assert admitted.workflow.schedule
    return Options(admitted.workflow.schedule.inputs, time=time, is_scheduled=True, waits_its_turn=is_late)
