"""The end of each node's log, gathered in one pass and in bounded memory."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from yamldag.record.events import Event

# In characters: what a line costs beyond its text, so that short lines are bounded too.
LINE_COST = 20


class Passage(NamedTuple):
    attempt: int
    stream: str
    text: str


class LogTail:
    def __init__(self, room: int) -> None:
        self.room = room
        self.lines_left_out = 0
        self._lines: deque[Passage] = deque()
        self._used = 0

    def add(self, event: Event) -> None:
        attempt, stream = event.data["attempt"], event.data["stream"]
        for line in event.data["lines"]:
            text = line if len(line) < self.room // 2 else f"{line[: self.room // 2]}…"
            self._lines.append(Passage(attempt, stream, text))
            self._used += len(text) + LINE_COST
            while self._used > self.room:
                self._used -= len(self._lines.popleft().text) + LINE_COST
                self.lines_left_out += 1

    @property
    def passages(self) -> list[Passage]:
        runs = groupby(self._lines, key=lambda line: (line.attempt, line.stream))
        return [Passage(*source, "\n".join(line.text for line in lines)) for source, lines in runs]


def tails_of(logs: Iterable[Event], rooms: Mapping[str, int]) -> dict[str, LogTail]:
    tails = {node_id: LogTail(room) for node_id, room in rooms.items()}
    for event in logs:
        if event.node in tails:
            tails[event.node].add(event)
    return tails
