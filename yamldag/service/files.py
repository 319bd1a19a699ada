"""Writing a person's files: whole or not at all, and never over work that the writer has not seen."""

import codecs
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yamldag.core.errors import Refused
from yamldag.language.document.reader import decode_text
from yamldag.workflow.sources import shown_path

ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}


class EditedMeanwhile(Refused):
    """The file is no longer the one that the change was made to."""


def check_target(path: Path, may_exist: bool) -> None:
    """Asked first, so that a model's answer is not paid for and then lost."""
    if os.path.lexists(path) and not (may_exist and path.is_file()):
        raise Refused(f"{shown_path(path)} already exists; choose another name")
    if not path.parent.is_dir():
        raise Refused(f"there is no folder {shown_path(path.parent)}; make it first")


def save(path: Path, text: str) -> None:
    with _draft(path, text.encode()) as draft:
        draft.replace(path.resolve())


def create(path: Path, text: str) -> None:
    with _draft(path, text.encode()) as draft:
        # Unlike a rename, a link fails if the name has been taken meanwhile.
        path.hardlink_to(draft)


def rewrite(path: Path, old_text: str, new_text: str) -> None:
    """The file keeps its encoding and permissions, and a link to it stays a link."""
    with _explained(path):
        seen = path.read_bytes()
    bom = next(each for each in ENCODINGS if seen.startswith(each))
    with _draft(path, bom + new_text.encode(ENCODINGS[bom])) as draft:
        if not os.access(path, os.W_OK):
            raise Refused(f"{shown_path(path)} is read-only; make it writable first")
        if decode_text(path.read_bytes(), shown_path(path)) != old_text:
            raise EditedMeanwhile(f"{shown_path(path)} was edited meanwhile, so it is left as it is; ask again")
        draft.replace(path.resolve())


@contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    draft = path.resolve().with_name(f".yamldag-{os.urandom(8).hex()}")
    with _explained(path), draft.open("xb") as file:
        try:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise Refused(f"{shown_path(path)} can't be written: {(problem.strerror or str(problem)).lower()}") from None
