"""Ownership as file locks. The system frees them when their process dies, so a crash leaks none."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from yamldag.record.folder import OWNER_FILE, StateFolder

RETRY_SECONDS = 0.01


class Lock:
    def __init__(self, state: StateFolder, name: str) -> None:
        self._state = state
        self._path: Path = state.path / "locks" / name
        self.descriptor: int | None = None

    def take(self, patience: float = 0.0) -> bool:
        """Raises OSError. Some patience is needed where others look at the lock, since a look holds it for a moment."""
        self._state.make("locks")
        deadline = time.monotonic() + patience
        while True:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, OWNER_FILE)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Its last owner may have removed the file between our opening and locking it.
                if os.path.samestat(os.fstat(descriptor), os.stat(self._path)):
                    self.descriptor = descriptor
                    return True
            except FileNotFoundError:
                pass
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(RETRY_SECONDS)
            finally:
                if self.descriptor != descriptor:
                    os.close(descriptor)

    def release(self) -> None:
        if self.descriptor is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self.descriptor)
            self.descriptor = None

    def is_held(self) -> bool:
        try:
            with open(self._path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


def commands_lock(state: StateFolder, run_id: str) -> Lock:
    """The watchdog of a run's commands holds this too, until the last of them has ended."""
    return Lock(state, f"{run_id}-commands")


def is_live(state: StateFolder, run_id: str) -> bool:
    return Lock(state, run_id).is_held() or commands_lock(state, run_id).is_held()
