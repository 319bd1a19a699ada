"""Progress off a terminal: one plain line an event."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from yamldag.cli.terminal import printable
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
