"""Blob files. They are named by their content's hash, private to their owner, and written atomically."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from yamldag.core import limits
from yamldag.core.files import staged_file, sync_folder

CHUNK = limits.MIB
Pointer = dict[str, Any]


class Lost(Exception):
    """A stored value can't be read back. The message says why."""


def write_blob(folder: Path, chunks: Iterable[bytes], suffix: str) -> Pointer:
    import hashlib

    digest = hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        for chunk in chunks:
            digest.update(chunk)
            yield chunk

    with staged_file(folder / "blob", hashed(), 0o600) as temporary:
        size = temporary.stat().st_size
        path = temporary.replace(folder.absolute() / (digest.hexdigest() + suffix))
    sync_folder(folder)
    return {"$blob": str(path), "bytes": size}


def link_blob(folder: Path, pointer: Pointer) -> Pointer:
    source = blob_path(pointer)
    path = folder.absolute() / source.name
    try:
        os.link(source, path)
    except FileExistsError:
        pass
    except OSError:  # Another file system, or one without links.
        return write_blob(folder, read_chunks(source), source.suffix)
    sync_folder(folder)
    return {**pointer, "$blob": str(path)}


def blob_path(pointer: Pointer) -> Path:
    """Returns the file's path. Raises Lost if it is missing or has the wrong size."""
    path = Path(pointer["$blob"])
    try:
        size = path.stat().st_size
    except OSError:
        raise Lost(f"its file {path} is gone") from None
    if size != pointer["bytes"]:
        raise Lost(f"its file {path} was changed")
    return path


def read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            yield chunk
