"""Every file that a workflow is made from is read through here, so that a run can store them and read them again."""

import os
from collections.abc import Mapping
from pathlib import Path

from yamldag.document import read_text


class Sources:
    def __init__(self, stored: Mapping[str, str] | None = None) -> None:
        self.texts = dict(stored or {})

    def read(self, path: Path) -> str:
        """Raises InvalidWorkflow."""
        name = str(path)
        if name not in self.texts:
            self.texts[name] = read_text(Path(shown_path(path)))
        return self.texts[name]

    def has(self, path: Path) -> bool:
        return str(path) in self.texts or path.is_file()


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(path))


def shown_path(path: Path) -> str:
    """A path as a person at this terminal would type it."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)
