"""Deleting old runs. `once` keys stay for good, and a cache entry until it has expired."""

import shutil
import time
from collections.abc import Callable
from typing import NamedTuple

from yamldag.core.errors import DIED
from yamldag.core.states import UNENDED_RUN
from yamldag.record import once
from yamldag.record.database import explained, rows_of, transaction
from yamldag.record.folder import Lock
from yamldag.record.reader import Reader, RunRow

RUNS_IN_A_TRANSACTION = 100


class Pruned(NamedTuple):
    deleted: int
    in_doubt: list[str]


def prune(reader: Reader, older_than: float, died_in_doubt: Callable[[RunRow], bool]) -> Pruned:
    cutoff = time.time() - older_than
    runs = reader.runs()
    old = [run for run in runs if run.touched <= cutoff and run.status not in UNENDED_RUN]
    in_doubt = {run.id: None for run in old if (died_in_doubt(run) if run.error == DIED else run.in_doubt)}
    with explained(reader.state):
        # Only the run that has a key unfinished can finish it.
        query = "SELECT DISTINCT run_id FROM once WHERE state IN ('open', 'taken')"
        holding = {run_id for (run_id,) in reader.connection.execute(query).fetchall()} if old else set()
        in_doubt |= {run.id: None for run in old if run.id in holding}
        doomed = [run for run in old if run.id not in in_doubt]
        starts = range(0, len(doomed), RUNS_IN_A_TRANSACTION)
        deleted = sum(_delete(reader, doomed[start : start + RUNS_IN_A_TRANSACTION]) for start in starts)
        if reader.state.database.exists():
            _delete_expired_cache(reader, cutoff)
        _delete_unrecorded_folders(reader, {run.id for run in runs}, cutoff)
    return Pruned(deleted, list(in_doubt))


def _delete(reader: Reader, runs: list[RunRow]) -> int:
    """Under their locks, and only if untouched since they were chosen: a resume may come at any moment."""
    connection, deleted = reader.connection, []
    locks = {run: lock for run in runs if (lock := Lock(reader.state, run.id)).take()}
    try:
        with transaction(connection):
            for run in locks:
                if connection.execute(
                    "DELETE FROM runs WHERE number = ? AND touched = ?", (run.number, run.touched)
                ).rowcount:
                    deleted.append(run)
                    for table in ("origins", "summaries", "requests"):
                        connection.execute(f"DELETE FROM {table} WHERE run = ?", (run.number,))
                    for table in ("events", "logs"):
                        connection.execute(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", rows_of(run.number))
        for run in deleted:
            shutil.rmtree(reader.state.path / "runs" / run.id, ignore_errors=True)
    finally:
        for lock in locks.values():
            lock.release()
    return len(deleted)


def _delete_expired_cache(reader: Reader, cutoff: float) -> None:
    expired, times = "FROM cache WHERE stored <= ? AND expires <= ?", (cutoff, time.time())
    with transaction(reader.connection):
        doomed = reader.connection.execute(f"SELECT key {expired}", times).fetchall()
        reader.connection.execute(f"DELETE {expired}", times)
    for (key,) in doomed:
        once.forget_blobs(reader.state, key)


def _delete_unrecorded_folders(reader: Reader, recorded: set[str], cutoff: float) -> None:
    """Those of runs that kept no journal."""
    for folder in (reader.state.path / "runs").glob("[0-9a-f]" * 12):
        if (
            folder.name not in recorded
            and folder.stat().st_mtime <= cutoff
            and not Lock(reader.state, folder.name).is_held()
        ):
            shutil.rmtree(folder, ignore_errors=True)
