"""The log of one attempt: text that arrives in pieces becomes masked lines, or encrypted ones for a sensitive node."""

from collections import deque

from yamldag.core.limits import MIB
from yamldag.core.tool import Stream
from yamldag.record import events
from yamldag.runtime.node_run import NodeRun
from yamldag.secrets import MaskedStream, Vault

# Standard output is kept whole as the node's output, so its log only needs the start.
LOGGED_CHARACTERS = {"stdout": MIB // 4, "stderr": 16 * MIB}
TAIL_LINES = 5


class AttemptLog:
    def __init__(self, me: NodeRun) -> None:
        self._me = me
        self._streams: dict[Stream, MaskedStream] = {}
        self._room = dict(LOGGED_CHARACTERS)
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)

    def write(self, stream: Stream, text: str) -> None:
        if self._room[stream] <= 0:
            return
        self._room[stream] -= len(text)
        if stream not in self._streams:
            self._streams[stream] = (Vault({}) if self._me.is_sensitive else self._me.vault).stream()
        self._emit(stream, self._streams[stream].feed(text))

    def close(self) -> None:
        for stream, masked in self._streams.items():
            # What is left of a log that was cut may be half a secret.
            cut = [f"(the rest of {stream} is not logged)"]
            self._emit(stream, masked.close() if self._room[stream] > 0 else cut)
        self._room = dict.fromkeys(self._room, 0)

    def _emit(self, stream: Stream, lines: list[str]) -> None:
        if lines and self._me.is_sensitive:
            self._me.log_hidden(stream, lines)
        elif lines:
            self._me.emit(events.LOG({"attempt": self._me.attempts, "stream": stream, "lines": lines}))
            if stream == "stderr":
                self.tail.extend(lines[-TAIL_LINES:])
