"""The process as cron, a daemon or a pipeline may hand it over: streams closed, a bare locale, few open files."""

import io
import os
import resource
import sys
from contextlib import suppress
from typing import Any

# Enough for a call of any built-in tool, and for the run itself.
FILES_OF_A_CALL, FILES_OF_A_RUN = 6, 64


class _LossyFile(io.FileIO):
    def write(self, data: Any) -> int:
        """Progress that has nowhere to go must not end a run or change its exit code."""
        try:
            return super().write(data)
        except OSError:
            return len(data)


def insist_on_utf8() -> None:
    """Under ASCII no path or command can hold an accent, and Python takes another encoding only as it starts."""
    if sys.getfilesystemencoding() == "ascii":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def steady_streams() -> None:
    """A closed stream is opened on nothing, or else the next file would get its number and all that is printed."""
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
    """What standard output still holds would fail once more at the exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def allow_open_files(concurrency: int) -> None:
    """Child processes inherit the limit, so it is raised no further than the run needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = concurrency * FILES_OF_A_CALL + FILES_OF_A_RUN
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        with suppress(ValueError, OSError):  # macOS has a ceiling that it does not report.
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def explain(problem: OSError) -> str:
    """For a fault of the machine that no command has explained."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return "the current folder has been deleted; change to one that exists"
    cause = (problem.strerror or str(problem)).lower()
    return f"{problem.filename}: {cause}" if problem.filename else f"the command could not finish: {cause}"
