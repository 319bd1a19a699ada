"""Finds and ends everything that a process started.

The watchdog runs this file as a script, with pairs of PID and MARK, so it imports nothing of yamldag.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from yamldag.record.interface import RUN_LOCKS

if TYPE_CHECKING:
    from psutil import Process


# Every descendant inherits this variable, which gives away a daemon that has left both its parent and its session.
MARK_VARIABLE = "YAMLDAG_PROCESS"
KILL_AFTER = 3.0
# What KILL has not ended by now is another user's, or stuck in the kernel.
GIVE_UP_AFTER = 5.0
PAUSE = 0.01
LONG_PAUSE = 1.0
# The system's record of a process's start can be this far from the clock.
START_TIME_SLACK = 2.0


def new_mark() -> str:
    return f"{int(time.time())}-{os.urandom(8).hex()}"


class Census:
    """The living processes at one moment. Only those begun after `since` can belong to a tree."""

    def __init__(self, since: float) -> None:
        import psutil

        self.in_session: defaultdict[int, list[Process]] = defaultdict(list)
        self.sessions_of_children: defaultdict[int, set[int]] = defaultdict(set)
        self.sessions_marked: defaultdict[str | None, set[int]] = defaultdict(set)
        own_session = os.getsid(0)
        for pid in psutil.pids():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                if (session := os.getsid(pid)) != own_session:
                    self._add(psutil.Process(pid), session, since)

    def _add(self, process: "Process", session: int, since: float) -> None:
        with process.oneshot():
            if process.status() == "zombie":
                return
            self.in_session[session].append(process)
            self.sessions_of_children[process.ppid()].add(session)
            if process.create_time() >= since:
                self.sessions_marked[process.environ().get(MARK_VARIABLE)].add(session)


class Tree:
    """A session's leader and its descendants, on their way out. A session that one of them began holds no stranger."""

    def __init__(self, leader: int, mark: str) -> None:
        self.leader = leader
        self.started = int(mark.partition("-")[0])
        self._mark = mark
        self._sessions = {leader}
        self.members: list[Process] = []
        self._doomed_at = time.monotonic()

    def press(self, census: Callable[[], Census]) -> bool:
        """Send whatever signal is due, and say whether the tree is gone."""
        waited = time.monotonic() - self._doomed_at
        # While one that got TERM is still tidying up, the commands that it starts are left alone.
        if waited < KILL_AFTER and any(map(_is_alive, self.members)):
            return False
        self.members = self._find_members(census())
        # The leader's group goes first, or its script would carry on from a command that was ended.
        for group in sorted(_groups_of(self.members), key=lambda group: group != self.leader):
            _signal_group(group, signal.SIGTERM if waited < KILL_AFTER else signal.SIGKILL)
            _signal_group(group, signal.SIGCONT)
        return not self.members or waited > GIVE_UP_AFTER

    def _find_members(self, census: Census) -> "list[Process]":
        self._sessions |= census.sessions_marked[self._mark]
        members, unvisited = [], list(self._sessions)
        while unvisited:
            for process in census.in_session[unvisited.pop()]:
                members.append(process)
                found = census.sessions_of_children[process.pid] - self._sessions
                self._sessions |= found
                unvisited.extend(found)
        return members


def press_all(trees: list[Tree]) -> list[Tree]:
    """Press each tree, taking at most one census. Return those that are gone."""
    census = cache(lambda: Census(min(tree.started for tree in trees) - START_TIME_SLACK))
    try:
        return [tree for tree in trees if tree.press(census)]
    except (OSError, ImportError):
        # With no descriptor to spare there is no census, and the groups are all that can be reached.
        for tree in trees:
            _signal_group(tree.leader, signal.SIGKILL)
        return trees


def _is_alive(process: "Process") -> bool:
    import psutil

    try:
        return process.status() != "zombie"
    except psutil.Error:
        return False


def _groups_of(processes: "Iterable[Process]") -> set[int]:
    groups = set()
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            groups.add(os.getpgid(process.pid))
    return groups


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _main(words: list[str]) -> None:
    trees = {Tree(int(pid), mark) for pid, mark in zip(words[::2], words[1::2], strict=True)}
    while trees:
        ended = press_all(list(trees))
        # A process that can't be killed is waited for, since the run's locks are released when this script ends.
        trees -= {tree for tree in ended if not any(map(_is_alive, tree.members))}
        if trees:
            time.sleep(LONG_PAUSE if trees.issubset(ended) else PAUSE)


if __name__ == "__main__":
    _main(sys.argv[1:])


# A small process that ends the run's process trees if the runner dies, and removes their temporary files.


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
        self.enrolment = f'echo "$$ ${MARK_VARIABLE}" >&{self.descriptor}; exec {self.descriptor}>&-'

    def ensure_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", LOOP, "watchdog", self._folder, sys.executable, "-P", __file__],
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
