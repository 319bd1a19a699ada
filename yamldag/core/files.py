"""Where the schemas, templates and rules that come with yamldag are."""

from pathlib import Path
from typing import Literal

PACKAGE = Path(__file__).parent.parent


def shipped(folder: Literal["schemas", "templates", "rules", "docs"]) -> Path:
    """A wheel holds the folder inside the package; a checkout, and so an editable install, beside it."""
    in_wheel = PACKAGE / "shipped" / folder
    return in_wheel if in_wheel.is_dir() else PACKAGE.parent / folder
