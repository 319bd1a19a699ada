"""A small process that ends the run's process trees if the runner dies."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from yamldag.tools.processes import trees

# Bash starts in a millisecond; Python is started only when there is something to end.
# A line of "PID MARK" adds a process, and "PID" alone removes it. The pipe ends when the runner does.
LOOP = """
unset TMOUT IFS live
while read -r pid mark; do
  if [[ $mark ]]; then live[pid]="$pid $mark"; else unset "live[pid]"; fi
done
[[ ${live[*]} ]] && exec "$@" ${live[*]}
"""

# Gives the open descriptors of the current run's file locks. A watchdog inherits them, so the locks of a runner that
# was killed stay held until its commands are gone. Set it in the run's own task, before that starts any other.
RUN_LOCKS: ContextVar[Callable[[], Sequence[int]]] = ContextVar("run_locks", default=tuple)


class Watchdog:
    def __init__(self) -> None:
        self.bash = _find_bash()
        # Holding the reading end too means that no writer meets a broken pipe.
        self._reading, self.descriptor = os.pipe()
        self._process: subprocess.Popen[bytes] | None = None
        # A script that enrols itself holds the pipe open until it has, so the runner can't die too early.
        self.enrolment = f'echo "$$ ${trees.MARK_VARIABLE}" >&{self.descriptor}; exec {self.descriptor}>&-'

    def ensure_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            # -p makes bash ignore BASH_ENV, SHELLOPTS and exported functions.
            self._process = subprocess.Popen(
                ["bash", "--norc", "-pc", LOOP, "watchdog", sys.executable, "-P", trees.__file__],
                executable=self.bash,
                stdin=self._reading,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=RUN_LOCKS.get()(),
            )

    def watch(self, pid: int, mark: str) -> None:
        os.write(self.descriptor, f"{pid} {mark}\n".encode())

    def forget(self, pid: int) -> None:
        # Once closed, the descriptor's number may belong to some other file.
        if self._process is not None:
            os.write(self.descriptor, b"%d\n" % pid)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None
        os.close(self._reading)
        os.close(self.descriptor)


def _find_bash() -> str:
    """Search the runner's PATH, since a workflow may set one that has no bash."""
    paths = (os.path.join(folder, "bash") for folder in os.get_exec_path() if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), "/bin/bash")
