"""What the pages and the API both read. It blocks, so it belongs in a thread."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple, get_args
from urllib.parse import unquote

from aiohttp import web

from yamldag.core.diagnostics import suggest
from yamldag.core.errors import Refused
from yamldag.core.states import RunStatus
from yamldag.record.events import Event
from yamldag.record.reader import RunRow
from yamldag.server.site import SITE, Site
from yamldag.server.workflows import Entry

STATUSES: tuple[str, ...] = get_args(RunStatus)
PAGE_SIZE = 50
LONGEST_NUMBER = 18


class Overview(NamedTuple):
    entry: Entry
    last_run: RunRow | None
    next_time: datetime | None


class RunsPage(NamedTuple):
    runs: list[RunRow]
    number: int
    has_more: bool


class LogLine(NamedTuple):
    time: float
    node: str | None
    attempt: int
    stream: str
    text: str


def addressed_entry(request: web.Request) -> Entry:
    """The workflow named after the address's first part. It is read raw, since a file's name may not be UTF-8."""
    file = unquote(request.rel_url.raw_path.split("/", 2)[2], errors="surrogateescape")
    return request.app[SITE].workflows.find(file)


def overviews(site: Site) -> list[Overview]:
    entries = site.workflows.current()
    last_runs = site.history.last_runs(entries)
    return [Overview(entry, last_runs.get(entry.file), site.next_time(entry)) for entry in entries]


def runs_page(site: Site, query: Mapping[str, str]) -> RunsPage:
    status, number = query.get("status") or None, whole_number(query, "page", least=1, most=1_000_000)
    if status and status not in STATUSES:
        raise Refused(f"there is no status '{status}'; {suggest(status, STATUSES, 'statuses')}")
    runs = site.history.runs(query.get("workflow") or None, status, (number - 1) * PAGE_SIZE, PAGE_SIZE + 1)
    return RunsPage(runs[:PAGE_SIZE], number, len(runs) > PAGE_SIZE)


def whole_number(query: Mapping[str, str], name: str, least: int, most: int = 10**LONGEST_NUMBER) -> int:
    text = query.get(name) or str(least)
    if not (text.isdecimal() and len(text) <= LONGEST_NUMBER and least <= int(text) <= most):
        raise Refused(f"{name} must be a whole number from {least} to {most:,}")
    return int(text)


def log_lines(events: Iterable[Event]) -> Iterator[LogLine]:
    for _, node, time, data in events:
        yield from (LogLine(time, node, data["attempt"], data["stream"], line) for line in data["lines"])
