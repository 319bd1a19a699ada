"""Progress on a terminal: ended nodes scroll up, and what is running stays below with its time."""

import asyncio
from itertools import islice
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text

from yamldag.cli.progress import PlainDisplay, describe_end, describe_event
from yamldag.cli.terminal import Paint
from yamldag.core.time import format_duration
from yamldag.record.events import Event
from yamldag.record.fold import RunRecord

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
