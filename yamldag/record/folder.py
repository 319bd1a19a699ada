"""The state folder: readable by its owner alone, ignored by git, and made only when something is kept in it."""

import os
from collections.abc import Mapping
from pathlib import Path

NAME = ".yamldag"
OWNER_FOLDER, OWNER_FILE = 0o700, 0o600


class StateFolder:
    def __init__(self, project_root: Path, environ: Mapping[str, str]) -> None:
        home = environ.get("YAMLDAG_HOME")
        self.is_in_project = not home
        self.path = Path(os.path.abspath(os.path.expanduser(home))) if home else project_root / NAME
        self.database = self.path / "journal.db"

    def make(self, *parts: str) -> Path:
        """Make a folder in it. Raises OSError."""
        ignore = self.path / ".gitignore"
        if not ignore.exists():
            self.path.mkdir(OWNER_FOLDER, parents=True, exist_ok=True)
            self.path.chmod(self.path.stat().st_mode & OWNER_FOLDER)
            ignore.touch(OWNER_FILE)
            ignore.write_text("*\n")
        folder = self.path
        for part in parts:
            folder /= part
            folder.mkdir(OWNER_FOLDER, exist_ok=True)
        return folder
