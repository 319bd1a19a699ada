"""All that a request's handler works with."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from aiohttp import web

from yamldag.server.background import Background
from yamldag.server.conductor import Conductor
from yamldag.server.history import History
from yamldag.server.metrics import Metrics
from yamldag.server.runs import Runs
from yamldag.server.workflows import Entry, Workflows


class Site:
    """`say` writes a line of the server's log."""

    def __init__(self, root: Path, say: Callable[[str], None]) -> None:
        self.root = root
        self.say = say
        self.background = Background()
        self.metrics = Metrics()
        self.workflows = Workflows(root, say)
        self.history = History(root, self.workflows)
        self.runs = Runs(self.metrics, say)
        self.conductor = Conductor(root, self.workflows, self.history, self.runs, say)

    def next_time(self, entry: Entry) -> datetime | None:
        return None if entry.errors else self.conductor.timetable.next_time(entry.path)


SITE = web.AppKey("site", Site)
