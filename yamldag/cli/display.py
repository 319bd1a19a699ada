"""Progress off a terminal: one plain line an event."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text

from yamldag.cli.terminal import Paint, printable
from yamldag.core.diagnostics import listing
from yamldag.core.errors import plain_cause
from yamldag.core.time import format_duration
from yamldag.record.events import Event
from yamldag.record.fold import NodeRecord, RunRecord

# Standard output is usually data for the next node, so only its start is worth showing.
STDOUT_LINES = 20
FLUSH_SECONDS = 0.05
ERROR_CHARACTERS = 200


class PlainDisplay:
    def __init__(self, record: RunRecord, stream: TextIO) -> None:
        self.record = record
        self._stream = stream
        self._lines: list[str] = []
        self._is_held = False
        self._stdout_shown: Counter[str] = Counter()

    def __call__(self, event: Event) -> None:
        kind, node, time, data = event
        if kind == "log" and node:
            self._add([f"{time:8.3f} {node} | {line}" for line in self.log_lines(node, data)])
        elif words := describe_event(event, self.record):
            self._add([f"{time:8.3f} {node} {words}" if node else f"{time:8.3f} {words}"])

    def log_lines(self, node: str, data: Mapping[str, Any]) -> list[str]:
        lines: list[str] = data["lines"]
        if data["stream"] == "stdout":
            room = STDOUT_LINES - self._stdout_shown[node]
            self._stdout_shown[node] += len(lines)
            lines = [shortened(line) for line in lines[: max(room, 0)]] + ["..."] * (0 <= room < len(lines))
        return [printable(line.rpartition("\r")[2]) for line in lines]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the screen still while a person is asked something."""
        self.close()
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False
            self.show()

    def show(self) -> None:
        self.flush()

    def say(self, line: str) -> None:
        self._add([line])

    def _add(self, lines: list[str]) -> None:
        if lines and not self._lines:
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)
        self._lines += lines

    def flush(self) -> None:
        if self._lines and not self._is_held:
            lines, self._lines = self._lines, []
            self.write("\n".join(lines))

    def write(self, text: str) -> None:
        with suppress(OSError):  # A reader that has gone must not end the run.
            self._stream.write(text + "\n")
            self._stream.flush()

    def close(self) -> None:
        self._is_held = False
        self.flush()


def shortened(line: str, width: int = ERROR_CHARACTERS) -> str:
    return line if len(line) <= width else f"{line[: width // 2]} ... {line[-width // 2 :]}"


def describe_event(event: Event, record: RunRecord) -> str | None:
    kind, node, _, data = event
    if kind == "started":
        return f"started, attempt {data['attempt']}" if data.get("attempt", 1) > 1 else "started"
    if kind == "ended" and node:
        return f"{data['status']}{describe_end(record.nodes[node])}"
    if kind == "retrying":
        cause = f": {one_line(data['error']['message'])}" if data["error"] else ""
        return f"{'polls' if 'poll' in data else 'retries'} in {format_duration(data['delay'])}{cause}"
    if kind == "expanded":
        return f"started, {data['count']} items"
    if kind == "run_started":
        return f"run {data['run_id']} of {data['workflow']} started"
    if kind == "run_resumed":
        return f"run {record.head['run_id']} of {record.head['workflow']} resumed"
    if kind == "waiting":
        return f"waits for approval: {one_line(data['message'])}"
    if kind == "replanning":
        return "is put to the planner"
    if kind == "proposal" and data["problems"]:
        return f"proposal {data['try']} was refused: {one_line('; '.join(data['problems']))}"
    if kind == "patched":
        ops = listing(f"{op['op']} {op['id']}" for op in data["ops"]) or "no change"
        return one_line(
            f"patched by {'a model' if data['origin'] == 'model' else 'hand'} ({ops}): {data['reason'] or ''}"
        )
    if kind == "notice":
        return f"note: {printable(data['message'])}"
    return None


def describe_end(node: NodeRecord) -> str:
    took = f" in {format_duration(node.end - node.start)}" if node.end is not None and node.start is not None else ""
    why = node.error["message"] if node.error and node.status != "canceled" else node.reason
    took += ", in doubt" * node.in_doubt
    return f"{took}{f' (from {node.reused})' if node.reused else ''}{f': {one_line(why)}' if why else ''}"


def one_line(message: str) -> str:
    return shortened(printable(" ".join(plain_cause(message).split())))


# Progress on a terminal: ended nodes scroll up, and what is running stays below with its time.


REFRESH_SECONDS = 0.1
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
RUNNING_ROWS = 10
BAR_CELLS = 24
# In a larger run, only what went wrong is worth a line.
LISTED_NODES = 200


class LiveDisplay(PlainDisplay):
    def __init__(self, record: RunRecord, stream: TextIO) -> None:
        super().__init__(record, stream)
        self._paint = Paint(stream)
        self._console = Console(file=stream, highlight=False, color_system="standard" if self._paint.on else None)
        # Node id to when it started, and what it is doing besides.
        self._running: dict[str, tuple[float, str]] = {}
        self._zero = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, event: Event) -> None:
        kind, node, time, data = event
        paint = self._paint
        if node is None:
            self._zero = asyncio.get_running_loop().time() - time
            if words := describe_event(event, self.record):
                self.say(paint(words, dim=kind != "notice"))
            if kind in ("run_started", "run_resumed"):
                self.show()
        elif kind == "log":
            for line in self.log_lines(node, data):
                self.say(paint(f"  {node} | ", dim=True) + line)
        elif kind == "ended":
            self._running.pop(node, None)
            record = self.record.nodes[node]
            if len(self.record.nodes) <= LISTED_NODES or record.status in ("failed", "degraded"):
                state = "" if record.status == "success" else f" {record.status}"
                self.say(paint.state(record.status, node + state) + paint(describe_end(record), dim=True))
        elif kind in ("started", "expanded", "retrying", "waiting"):
            words = (describe_event(event, self.record) or "").removeprefix("started").lstrip(", ")
            self._running[node] = (self._running.get(node, (time,))[0], words)
        elif words := describe_event(event, self.record):
            self.say(f"{node} {words}")

    def show(self) -> None:
        self.flush()
        if not self._timer and self.record.status == "running":
            # A new one each time, since a restarted one would erase as many lines as it last drew.
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
            self._refresh()

    def close(self) -> None:
        super().close()
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._live.stop()

    def write(self, text: str) -> None:
        self._console.print(Text.from_ansi(text), soft_wrap=True)

    def _refresh(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(REFRESH_SECONDS, self._refresh)
        self._live.update(self._panel(loop.time() - self._zero), refresh=True)

    def _panel(self, now: float) -> Text:
        paint, spinner = self._paint, SPINNER[int(now / REFRESH_SECONDS) % len(SPINNER)]
        rows = [
            f"{paint(f'{spinner} {node}', 'blue')} {now - since:.1f}s {paint(doing, dim=True)}"
            for node, (since, doing) in islice(self._running.items(), RUNNING_ROWS)
        ]
        if len(self._running) > RUNNING_ROWS:
            rows.append(paint(f"  and {len(self._running) - RUNNING_ROWS} more", dim=True))
        done, total = self.record.ended_count, max(1, len(self.record.nodes))
        filled = BAR_CELLS * done // total
        bar = paint("━" * filled, "green") + paint("─" * (BAR_CELLS - filled), dim=True)
        rows.append(f"{bar} {done:,}/{total:,} done, {format_duration(max(now, 0))}")
        return Text.from_ansi("\n".join(rows), no_wrap=True, overflow="ellipsis")
