"""How a Python function is named in a workflow: `module:function` or `file.py:function`."""

import os
import re
from contextlib import suppress
from pathlib import Path

from yamldag.core.diagnostics import closest
from yamldag.core.errors import CallError


def split_call(call: str) -> tuple[str, str]:
    """The module or file, and the function. Raises CallError."""
    source, _, name = (part.strip() for part in call.rpartition(":"))
    if not source or not all(map(str.isidentifier, name.split("."))):
        example = ":".join(call.rsplit(".", 1)) if re.fullmatch(r"[\w.]+\.(?!py$)\w+", call) else "tasks.py:main"
        raise CallError("args", f"'{call}' is not module:function or file.py:function; write it like {example}")
    if not source.endswith(".py") and ("/" in source or source.startswith(".")):
        raise CallError("args", f"can't import '{source}': it is no module's name; end a file's name with .py")
    return source, name


def missing_file_hint(path: Path) -> str:
    with suppress(OSError, ValueError):
        if near := closest(path.name, [name for name in sorted(os.listdir(path.parent)) if name.endswith(".py")]):
            return f"did you mean '{near}'?"
    return "a path starts from the folder of the workflow"
