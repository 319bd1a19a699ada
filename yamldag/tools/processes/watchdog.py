"""A small process that ends the run's process trees if the runner dies, and removes their temporary files."""

import os
import shutil
import subprocess
import sys

from yamldag.record.interface import RUN_LOCKS
from yamldag.tools.processes import trees

# sh starts in a millisecond; Python is started only when there is something to end.
# A line of "PID MARK" adds a process, and "PID" alone removes it. The pipe ends when the runner does.
LOOP = """
folder=$1 live=,
shift
while read -r pid mark; do
  if [ "$mark" ]; then
    live="$live$pid $mark,"
  else
    case $live in *",$pid "*) rest=${live#*",$pid "}; live="${live%%",$pid "*},${rest#*,}"; esac
  fi
done
IFS=', '
[ "$live" = , ] || "$@" ${live#,}
[ ! -d "$folder" ] || command -p rm -rf "$folder"
"""
# Where sh is bash, these would change what the loop does.
BASH_SETTINGS = ("BASH_FUNC_", "SHELLOPTS", "TMOUT")


class Watchdog:
    def __init__(self) -> None:
        # Holding the reading end too means that no writer meets a broken pipe.
        self._reading, self.descriptor = os.pipe()
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = os.path.abspath(f"{os.environ.get('TMPDIR') or '/tmp'}/yamldag-{os.urandom(8).hex()}")
        self._has_folder = False
        # A script that enrols itself holds the pipe open until it has, so the runner can't die too early.
        self.enrolment = f'echo "$$ ${trees.MARK_VARIABLE}" >&{self.descriptor}; exec {self.descriptor}>&-'

    def ensure_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", LOOP, "watchdog", self._folder, sys.executable, "-P", trees.__file__],
                env={name: value for name, value in os.environ.items() if not name.startswith(BASH_SETTINGS)},
                stdin=self._reading,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=RUN_LOCKS.get()(),
            )

    def temporary_file(self, name: str) -> str:
        """A path in a private folder that goes when the run does. Raises OSError."""
        if not (self._has_folder and os.path.isdir(self._folder)):
            os.mkdir(self._folder, 0o700)
            self._has_folder = True
        return os.path.join(self._folder, name)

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
        if self._has_folder:
            shutil.rmtree(self._folder, ignore_errors=True)
