"""Writes files atomically, and finds the files that are shipped with yamldag."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

PACKAGE = Path(__file__).parent.parent


@contextmanager
def staged_file(target: Path, chunks: Iterable[bytes], mode: int = 0o666) -> Iterator[Path]:
    """Writes a temporary file beside `target`, syncs it, and yields its path for the caller to rename or link.

    It has the owner and permissions of `target` if that exists, and otherwise `mode`. It is removed at the end.
    """
    temporary = target.with_name(f".yamldag-{os.urandom(8).hex()}")
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else mode)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
            file.flush()
            if old:
                with suppress(OSError):  # Only some users may change a file's owner.
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            os.fsync(descriptor)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Makes the folder's new and renamed files survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def shipped(folder: Literal["schemas", "templates", "rules", "docs"]) -> Path:
    """Returns a folder of shipped files. It is inside the package in a wheel, and beside it in a checkout."""
    in_wheel = PACKAGE / "shipped" / folder
    return in_wheel if in_wheel.is_dir() else PACKAGE.parent / folder
