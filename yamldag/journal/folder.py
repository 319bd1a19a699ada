"""The state folder: readable by its owner alone, ignored by git, and made only when something is kept in it."""

import os
from collections.abc import Mapping
from pathlib import Path

OWNER_ONLY = 0o700


class StateFolder:
    def __init__(self, project_root: Path, environ: Mapping[str, str]) -> None:
        home = environ.get("YAMLDAG_HOME")
        self.path = Path(os.path.abspath(os.path.expanduser(home))) if home else project_root / ".yamldag"

    def make(self, *parts: str) -> Path:
        """Make a folder in it. Raises OSError."""
        if not (self.path / ".gitignore").exists():
            self.path.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
            self.path.chmod(OWNER_ONLY)
            (self.path / ".gitignore").write_text("*\n")
        folder = self.path
        for part in parts:
            folder /= part
            folder.mkdir(OWNER_ONLY, exist_ok=True)
        return folder
