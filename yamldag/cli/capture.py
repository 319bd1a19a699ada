"""What Python functions print goes to their node's log, masked, and never to standard output."""

import asyncio
import atexit
import codecs
import io
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from yamldag.cli.terminal import printable
from yamldag.core.tool import Stream
from yamldag.runtime.session import Session
from yamldag.secrets import Vault

LAST_WORDS_SECONDS = 0.2


@contextmanager
def captured_output(session: Session) -> Iterator[TextIO]:
    """Gives the real standard error. A thread that has timed out may print later, so its streams stay diverted."""
    if not session.setup.requirements.foreign_code:
        yield sys.stderr
        return
    originals = (sys.stdout, sys.stderr)
    _flush(originals)
    out, err = _NodeStream("stdout", 1), _NodeStream("stderr", 2)
    reading, writing = os.pipe()
    _point((0,), os.open(os.devnull, os.O_RDONLY))
    _point((1, 2), writing)
    relay = threading.Thread(target=_relay, args=(reading, err.real, session.setup.vault), daemon=True)
    relay.start()
    sys.stdout, sys.stderr = out, err
    try:
        yield err.real
    finally:
        _flush(originals)
        _point((1, 2), os.open(os.devnull, os.O_WRONLY))
        relay.join(LAST_WORDS_SECONDS)
        # A function may have put streams of its own in their place.
        sys.stdout, sys.stderr = out, err
        for stream in (out, err):
            stream.open_to_the_command()


def divert_for_good() -> None:
    """For a process that serves many runs: a call prints to its log, all else goes nowhere, and input is empty."""
    _flush((sys.stdout, sys.stderr))
    _point((0, 1, 2), os.open(os.devnull, os.O_RDWR))
    sys.stdout, sys.stderr = _NodeStream("stdout", 1), _NodeStream("stderr", 2)


def lasting_copy(stream: TextIO, mode: str) -> TextIO:
    """One that stays when the standard streams are diverted, and that no child process inherits."""
    return os.fdopen(os.dup(stream.fileno()), mode, encoding="utf-8", errors="replace")  # type: ignore[return-value]


def _point(descriptors: Collection[int], target: int) -> None:
    for descriptor in descriptors:
        os.dup2(target, descriptor)
    if target not in descriptors:
        os.close(target)


def _flush(streams: Iterable[TextIO]) -> None:
    for stream in streams:
        with suppress(OSError, ValueError):  # A function may have closed it.
            stream.flush()


def _relay(fd: int, screen: TextIO, vault: Vault) -> None:
    """For what is written straight to the descriptors, as by a C library or a subprocess."""
    decoder, masked = codecs.getincrementaldecoder("utf-8")("replace"), vault.stream()
    with open(fd, "rb", buffering=0) as pipe:
        while True:
            data = pipe.read(65536)
            lines = masked.feed(decoder.decode(data)) if data else masked.close()
            with suppress(OSError):
                screen.write("".join(f"{printable(line)}\n" for line in lines))
                screen.flush()
            if not data:
                return


class _SharedFile(io.FileIO):
    def close(self) -> None:
        """Every node prints through it, so none may close it."""


class _NodeStream(io.TextIOWrapper):
    """Text goes to the log of the call that writes it, else to the diverted descriptor."""

    def __init__(self, stream: Stream, descriptor: int) -> None:
        raw = _SharedFile(descriptor, "w", closefd=False)
        super().__init__(raw, encoding="utf-8", errors="backslashreplace", write_through=True)
        from yamldag.tools.invoking import CURRENT_CALL

        self.real = open(os.dup(descriptor), "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
        self._current_call = CURRENT_CALL.get
        self._stream, self._loop, self._process = stream, asyncio.get_running_loop(), os.getpid()
        self._loop_thread = threading.current_thread()
        self._open_to_the_command = False

    def open_to_the_command(self) -> None:
        """Until the exit, when the handlers that functions have registered run: this one is the latest, so first."""
        self._open_to_the_command = True
        atexit.register(self._shut_out_the_command)

    def _shut_out_the_command(self) -> None:
        _flush([self.real])
        self._open_to_the_command = False

    def _is_the_command(self) -> bool:
        return self._open_to_the_command and _on_main_thread() and self._current_call() is None

    def write(self, text: str) -> int:
        if self._is_the_command():
            return self.real.write(text)
        context = self._current_call()
        # A forked process has a copy of the log that nobody reads.
        if context is None or os.getpid() != self._process or not isinstance(text, str):
            return super().write(text)
        with suppress(RuntimeError):  # The loop has closed.
            if threading.current_thread() is self._loop_thread:
                context.log(self._stream, text)
            else:
                self._loop.call_soon_threadsafe(context.log, self._stream, text)
        return len(text)

    def flush(self) -> None:
        if self._is_the_command():
            self.real.flush()

    def fileno(self) -> int:
        return self.real.fileno() if self._is_the_command() else super().fileno()

    def isatty(self) -> bool:
        return self._is_the_command() and self.real.isatty()

    def detach(self) -> Any:
        """Stays usable, since the command's own output goes through it later."""
        return self.buffer


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
