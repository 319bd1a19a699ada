"""Finds and ends everything that a process started.

The watchdog runs this file as a script, with pairs of PID and MARK, so it imports nothing of yamldag.
"""

import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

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
