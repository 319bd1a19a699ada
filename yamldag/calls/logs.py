"""The log of one attempt: text that arrives in pieces becomes masked lines."""

from collections import deque

from yamldag.calls.frames import NodeRun
from yamldag.core.limits import MIB
from yamldag.core.tool import Stream
from yamldag.secrets import MaskedStream

# Standard output is kept whole as the node's output, so its log only needs the start.
LOGGED_CHARACTERS = {"stdout": MIB // 4, "stderr": 16 * MIB}
TAIL_LINES = 5


class AttemptLog:
    def __init__(self, me: NodeRun) -> None:
        self._me = me
        self._attempt = me.attempts
        self._streams: dict[Stream, MaskedStream] = {}
        self._room = dict(LOGGED_CHARACTERS)
        # A sensitive node may print its output on standard error too, which can be masked only once it is known.
        self._held: list[str] | None = [] if me.is_secret else None
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)

    def write(self, stream: Stream, text: str) -> None:
        if self._room[stream] <= 0 or (self._me.is_secret and stream == "stdout"):
            return
        self._room[stream] -= len(text)
        if self._held is None:
            self._feed(stream, text)
        else:
            self._held.append(text)

    def close(self) -> None:
        held, self._held = self._held, None
        if held:
            self._feed("stderr", "".join(held))
        for stream, masked in self._streams.items():
            # What is left of a log that was cut may be half a secret.
            cut = [f"(the rest of {stream} is not logged)"]
            self._emit(stream, masked.close() if self._room[stream] > 0 else cut)
        self._room = dict.fromkeys(self._room, 0)

    def _feed(self, stream: Stream, text: str) -> None:
        if stream not in self._streams:
            self._streams[stream] = self._me.run.vault.stream()
        self._emit(stream, self._streams[stream].feed(text))

    def _emit(self, stream: Stream, lines: list[str]) -> None:
        if lines:
            self._me.run.emit("log", self._me.id, {"attempt": self._attempt, "stream": stream, "lines": lines})
            if stream == "stderr":
                self.tail.extend(lines[-TAIL_LINES:])
