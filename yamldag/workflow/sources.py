"""Reads and records every source file of a workflow, so that a run can store them and a resume can reread them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.language.document.reader import read_text

YAML_SUFFIXES = (".yaml", ".yml")


class Sources:
    def __init__(self, are_stored: bool = False) -> None:
        # Whether these are a run's stored files. If so, any other file is treated as missing.
        self.are_stored = are_stored
        self.texts: dict[Path, str] = {}
        self.listings: dict[Path, list[Path] | None] = {}
        # Folder to the root of its project.
        self.roots: dict[Path, Path] = {}

    def read(self, path: Path) -> str:
        """Raises InvalidWorkflow."""
        if path not in self.texts:
            self.texts[path] = read_text(Path(shown_path(path)))
        return self.texts[path]

    def has(self, path: Path) -> bool:
        return path in self.texts or (not self.are_stored and os.path.isfile(path))

    def yaml_files(self, path: Path) -> list[Path] | None:
        """Returns the file, or the YAML files under a folder; None if the path is missing. Raises InvalidWorkflow."""
        if path not in self.listings and not self.are_stored:
            self.listings[path] = (
                list(_yaml_under(path)) if path.is_dir() else [path] if os.path.lexists(path) else None
            )
        return self.listings.get(path)


def _yaml_under(top: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(top, onerror=_refuse_unreadable, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = sorted(name for name in folders if os.path.realpath(os.path.join(folder, name)) not in seen)
        yield from (Path(folder, name) for name in sorted(names) if name.lower().endswith(YAML_SUFFIXES))


def _refuse_unreadable(problem: OSError) -> NoReturn:
    message = f"this folder can't be read: {problem.strerror}"
    raise InvalidWorkflow([Diagnostic(shown_path(Path(problem.filename)), 1, 1, "error", "unreadable-file", message)])


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(path))


def shown_path(path: Path) -> str:
    """Returns a path for messages: relative if it is inside the working directory."""
    try:
        return str(path).removeprefix(os.path.join(os.getcwd(), "")) or "."
    except OSError:
        return str(path)
