"""What Python functions print goes to their node's log, masked, and never to standard output."""

import asyncio
import codecs
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from yamldag.core.tool import Stream
from yamldag.runner.session import Session
from yamldag.secrets import Vault

LAST_WORDS_SECONDS = 0.2


@contextmanager
def captured_output(session: Session) -> Iterator[TextIO]:
    """Gives the real standard error. A thread that has timed out may print later, so its streams stay diverted."""
    if not session.setup.demands.foreign_code:
        yield sys.stderr
        return
    sys.stdout.flush()
    real_out, real_err = (open(os.dup(fd), "w", encoding="utf-8", errors="backslashreplace") for fd in (1, 2))  # noqa: SIM115
    reading, writing = os.pipe()
    for fd in (1, 2):
        os.dup2(writing, fd)
    os.close(writing)
    relay = threading.Thread(target=_relay, args=(reading, real_err, session.setup.vault), daemon=True)
    relay.start()
    loop = asyncio.get_running_loop()
    sys.stdout, sys.stderr = _NodeStream("stdout", loop, real_out), _NodeStream("stderr", loop, real_err)
    try:
        yield real_err
    finally:
        null = os.open(os.devnull, os.O_WRONLY)
        for fd in (1, 2):
            os.dup2(null, fd)
        os.close(null)
        relay.join(LAST_WORDS_SECONDS)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, _NodeStream):
                stream.run_has_ended = True


def _relay(fd: int, screen: TextIO, vault: Vault) -> None:
    """For what is written straight to the descriptors, as by a C library or a subprocess."""
    decoder, masked = codecs.getincrementaldecoder("utf-8")("replace"), vault.stream()
    with open(fd, "rb", buffering=0) as pipe:
        while True:
            data = pipe.read(65536)
            lines = masked.feed(decoder.decode(data)) if data else masked.close()
            with suppress(OSError):
                screen.write("".join(f"{line}\n" for line in lines))
                screen.flush()
            if not data:
                return


class _NodeStream(io.TextIOWrapper):
    def __init__(self, stream: Stream, loop: asyncio.AbstractEventLoop, real: TextIO) -> None:
        raw = io.FileIO(2, "w", closefd=False)
        super().__init__(raw, encoding="utf-8", errors="backslashreplace", write_through=True)
        from yamldag.tools.invoking import CURRENT_CALL

        self._current_call = CURRENT_CALL.get
        self._stream, self._loop, self._real = stream, loop, real
        self.run_has_ended = False

    def write(self, text: str) -> int:
        context = self._current_call()
        on_loop_thread = threading.current_thread() is threading.main_thread()
        if context is None:
            return self._real.write(text) if self.run_has_ended and on_loop_thread else super().write(text)
        with suppress(RuntimeError):  # The loop has closed.
            if on_loop_thread:
                context.log(self._stream, text)
            else:
                self._loop.call_soon_threadsafe(context.log, self._stream, text)
        return len(text)

    def flush(self) -> None:
        self._real.flush()

    def isatty(self) -> bool:
        return self.run_has_ended and self._real.isatty()
