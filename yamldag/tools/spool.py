"""Collects an output that arrives in pieces: in memory while it is small, then in a temporary file."""

import codecs
import os
import weakref
from collections.abc import Iterator
from functools import partial

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.values import Blob, too_large


class Spool:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._file: _TemporaryFile | None = None
        self._size = 0
        self._trailing_newlines = 0

    def write(self, data: bytes) -> None:
        """Raises CallError("output") past the size limit, or when the disk is full."""
        self._size += len(data)
        if self._size > limits.OUTPUT_BYTES:
            raise too_large()
        newlines = len(data) - len(data.rstrip(b"\n"))
        self._trailing_newlines = newlines + (self._trailing_newlines if newlines == len(data) else 0)
        self._buffer += data
        if len(self._buffer) > limits.INLINE_BYTES:
            self._spill()

    def finish(self, *, text: bool, trim_newlines: bool = False) -> str | bytes | Blob:
        """Returns the output: as text if `text` is set and it is UTF-8, or else as bytes. Bytes are never trimmed."""
        text_size = self._size - self._trailing_newlines if trim_newlines else self._size
        if self._file is None:
            try:
                return self._buffer[:text_size].decode() if text else bytes(self._buffer)
            except UnicodeDecodeError:
                return bytes(self._buffer)
        self._spill()
        file, self._file = self._file, None  # From here on only the Blob keeps it open.
        is_text = text and _is_utf8(file.chunks(text_size))
        size = text_size if is_text else self._size
        return Blob(partial(file.chunks, size), size, is_text)

    def _spill(self) -> None:
        try:
            self._file = self._file or _TemporaryFile()
            self._file.append(self._buffer)
        except OSError as error:
            message = f"can't keep a large output in a temporary file: {error.strerror}; make room or set TMPDIR"
            raise CallError("output", message) from None
        self._buffer.clear()


class _TemporaryFile:
    """An unnamed file that is deleted when nothing refers to it any more."""

    def __init__(self) -> None:
        import tempfile

        with tempfile.TemporaryFile() as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def append(self, data: bytearray) -> None:
        with open(self._descriptor, "wb", closefd=False) as file:
            file.write(data)

    def chunks(self, size: int) -> Iterator[bytes]:
        # Reading by offset lets several nodes stream one output at once.
        for offset in range(0, size, limits.MIB):
            yield os.pread(self._descriptor, min(limits.MIB, size - offset), offset)


def _is_utf8(chunks: Iterator[bytes]) -> bool:
    try:
        for _ in codecs.iterdecode(chunks, "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True
