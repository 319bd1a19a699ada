"""The `call` of a Python node names a function, in a file that is there. Nothing is imported."""

import os
from pathlib import Path

from yamldag.core.errors import CallError
from yamldag.core.function_names import missing_file_hint, split_call
from yamldag.language.document.document import Place


def check_call(call: str, folder: Path, place: Place) -> None:
    if "$<" in call:
        return
    try:
        source, _ = split_call(call)
    except CallError as problem:
        message, _, hint = problem.message.rpartition("; ")
        place.error("bad-call", message, hint)
        return
    path = folder / os.path.expanduser(source)
    # Only a warning, since an earlier node may write or fetch the file.
    if source.endswith(".py") and not os.path.isfile(path):
        place.warn("missing-file", f"there is no file {source}", missing_file_hint(path), word=source)
