"""Redirects what Python functions print to their node's log, masked, and keeps it off standard output."""

# Any thread may print, and must not block on the loop to do so. Only asyncio's `call_soon_threadsafe` does not wait.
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

DRAIN_SECONDS = 0.2


@contextmanager
def captured_output(session: Session) -> Iterator[TextIO]:
    """Yields the real standard error. The streams stay redirected, since a timed-out thread may print later."""
    if not session.setup.requirements.foreign_code:
        yield sys.stderr
        return
    originals = (sys.stdout, sys.stderr)
    _flush(originals)
    out, err = _NodeStream("stdout", 1), _NodeStream("stderr", 2)
    reading, writing = os.pipe()
    _redirect((0,), os.open(os.devnull, os.O_RDONLY))
    _redirect((1, 2), writing)
    relay = threading.Thread(target=_relay, args=(reading, err.real, session.setup.vault), daemon=True)
    relay.start()
    sys.stdout, sys.stderr = out, err
    try:
        yield err.real
    finally:
        _flush(originals)
        _redirect((1, 2), os.open(os.devnull, os.O_WRONLY))
        relay.join(DRAIN_SECONDS)
        # A function may have put streams of its own in their place.
        sys.stdout, sys.stderr = out, err
        for stream in (out, err):
            stream.allow_command_output()


def redirect_permanently() -> None:
    """Redirects the streams of a server: a call prints to its log, other output is dropped, and input is empty."""
    _flush((sys.stdout, sys.stderr))
    _redirect((0, 1, 2), os.open(os.devnull, os.O_RDWR))
    sys.stdout, sys.stderr = _NodeStream("stdout", 1), _NodeStream("stderr", 2)


def duplicate_stream(stream: TextIO, mode: str) -> TextIO:
    """Returns a duplicate of a stream, which redirection does not affect and no child process inherits."""
    return os.fdopen(os.dup(stream.fileno()), mode, encoding="utf-8", errors="replace")  # type: ignore[return-value]


def _redirect(descriptors: Collection[int], target: int) -> None:
    for descriptor in descriptors:
        os.dup2(target, descriptor)
    if target not in descriptors:
        os.close(target)


def _flush(streams: Iterable[TextIO]) -> None:
    for stream in streams:
        with suppress(OSError, ValueError):  # A function may have closed it.
            stream.flush()


def _relay(fd: int, screen: TextIO, vault: Vault) -> None:
    """Masks and shows what is written straight to the descriptors, as by a C library or a subprocess."""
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
    """Sends text to the log of the call that writes it, or else to the redirected descriptor."""

    def __init__(self, stream: Stream, descriptor: int) -> None:
        raw = _SharedFile(descriptor, "w", closefd=False)
        super().__init__(raw, encoding="utf-8", errors="backslashreplace", write_through=True)
        from yamldag.tools.invoking import CURRENT_CALL

        self.real = open(os.dup(descriptor), "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
        self._current_call = CURRENT_CALL.get
        self._stream, self._loop, self._process = stream, asyncio.get_running_loop(), os.getpid()
        self._loop_thread = threading.current_thread()
        self._allows_command_output = False

    def allow_command_output(self) -> None:
        """Lets the command print again, until exit handlers start. This one is registered last, so it runs first."""
        self._allows_command_output = True
        atexit.register(self._stop_command_output)

    def _stop_command_output(self) -> None:
        _flush([self.real])
        self._allows_command_output = False

    def _is_command_output(self) -> bool:
        return self._allows_command_output and _on_main_thread() and self._current_call() is None

    def write(self, text: str) -> int:
        if self._is_command_output():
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
        if self._is_command_output():
            self.real.flush()

    def fileno(self) -> int:
        return self.real.fileno() if self._is_command_output() else super().fileno()

    def isatty(self) -> bool:
        return self._is_command_output() and self.real.isatty()

    def detach(self) -> Any:
        """Stays usable, since the command's own output goes through it later."""
        return self.buffer


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
