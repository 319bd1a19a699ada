"""Process-wide setup: standard streams, encoding, the limit on open files, and the event loop."""

import io
import os
import resource
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

# Enough for a call of any built-in tool, and for the run itself.
FILES_PER_CALL, FILES_PER_RUN = 6, 64

T = TypeVar("T")


def run_async(function: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Runs a command's event loop. An exception that task groups have wrapped is raised bare, if it is alone."""
    import anyio

    try:
        return anyio.run(function, *args)
    except BaseExceptionGroup as group:
        error: BaseException = group
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    raise error


class _LossyFile(io.FileIO):
    def write(self, data: Any) -> int:
        """Ignores errors: progress that can't be written must not end a run or change its exit code."""
        try:
            return super().write(data)
        except OSError:
            return len(data)


def ensure_utf8() -> None:
    """Restarts Python in UTF-8 mode under an ASCII locale, where no path or command could hold an accent."""
    if sys.getfilesystemencoding() == "ascii":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def set_up_streams() -> None:
    """Makes the standard streams UTF-8, and opens closed ones on /dev/null, so that no file gets their numbers."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.FileIO(0, closefd=False), "utf-8")
    sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(1, "w", closefd=False), "utf-8")
    sys.stderr = io.TextIOWrapper(io.BufferedWriter(_LossyFile(2, "w", closefd=False)), "utf-8", line_buffering=True)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def drop_output() -> None:
    """Points standard output at /dev/null, so that flushing it at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def allow_open_files(concurrency: int) -> None:
    """Raises the limit on open files, but no further than the run needs, since child processes inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = concurrency * FILES_PER_CALL + FILES_PER_RUN
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        with suppress(ValueError, OSError):  # macOS has a ceiling that it does not report.
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def explain(problem: OSError) -> str:
    """Returns the message for an OSError that no command handled."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return "the current folder has been deleted; change to one that exists"
    cause = (problem.strerror or str(problem)).lower()
    return f"{problem.filename}: {cause}" if problem.filename else f"the command could not finish: {cause}"
