"""Our ends of a process's pipes, served by the event loop as they fill and empty."""

import asyncio
import os
from collections.abc import Callable, Iterable

Sink = Callable[[bytes], None]
READ_BYTES = 64 * 1024
# A pipe holds at most 1 MiB.
READS_OF_A_FULL_PIPE = 16


def discard(_: object) -> None:
    """The sink for what nobody is left to read."""


class Outlet:
    """Passes what a process writes to a sink. The process's end is `far_end`, which the caller closes."""

    def __init__(self, sink: Sink, on_end: Callable[[], None], on_error: Callable[[Exception], None]) -> None:
        self._descriptor, self.far_end = os.pipe()
        self.is_open = True
        self._sink, self._on_end, self._on_error = sink, on_end, on_error
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._descriptor, False)
        self._loop.add_reader(self._descriptor, self._read)

    def drain(self) -> None:
        """Take what the pipe holds now, without chasing a writer that never stops."""
        for _ in range(READS_OF_A_FULL_PIPE):
            if not (self.is_open and self._read()):
                return

    def abandon(self, on_end: Callable[[], None]) -> None:
        """Keep the pipe empty for a writer that has outlived its call."""
        self._sink, self._on_end, self._on_error = discard, on_end, discard

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            if data := os.read(self._descriptor, READ_BYTES):
                self._sink(data)
                return True
        except BlockingIOError:
            return False
        except Exception as error:
            self._sink = discard
            self._on_error(error)
            return False
        self.close()
        self._on_end()
        return False


class Inlet:
    """Feeds a process as fast as it reads. The process's end is `far_end`, which the caller closes."""

    def __init__(self, chunks: Iterable[bytes], on_error: Callable[[Exception], None]) -> None:
        self._chunks = filter(None, chunks)
        self.far_end, self._descriptor = os.pipe()
        self._is_open = True
        self._unsent = memoryview(b"")
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._descriptor, False)
        self._loop.add_writer(self._descriptor, self._write)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.remove_writer(self._descriptor)
            os.close(self._descriptor)

    def _write(self) -> None:
        try:
            self._unsent = self._unsent or memoryview(next(self._chunks))
            self._unsent = self._unsent[os.write(self._descriptor, self._unsent) :]
        except BlockingIOError:
            pass
        except (StopIteration, BrokenPipeError):
            self.close()
        except Exception as error:
            # The pipe stays open, so that the process can't take part of its input for the whole.
            self._loop.remove_writer(self._descriptor)
            self._on_error(error)
