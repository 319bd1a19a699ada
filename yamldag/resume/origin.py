"""All that a run was started from, as the journal stores it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.admission import Admitted, Request
from yamldag.core.errors import Refused
from yamldag.journal.folder import StateFolder
from yamldag.secrets import Lost, Packed, Store


class Origin(NamedTuple):
    request: Request
    # Path to text, for every file that was read.
    texts: Mapping[str, str]
    # After defaults; `given` names those that the caller gave.
    inputs: Mapping[str, Any]
    given: list[str]
    only: list[str]
    concurrency: int | None
    time: str


def stored_form(origin: Origin, admitted: Admitted, state: StateFolder, store: Store) -> dict[str, Any]:
    """Paths start from the project's root, which may move with its state folder. Secrets become placeholders."""
    root, request = admitted.project.root, origin.request

    def relative(path: str | Path) -> str:
        return os.path.relpath(path, root)

    sealed = origin._asdict() | {
        "request": {
            "folder": relative(request.folder),
            "path": request.path and relative(request.path),
            "mapping": None if request.path else admitted.workflow.place.document.value,
        },
        "texts": {relative(path): text for path, text in origin.texts.items()},
    }
    where = ".." if state.is_in_project else str(root)
    return {"root": where, "secrets": admitted.demands.declared_secrets, "sealed": store.pack(sealed)}


def read_origin(stored: Mapping[str, Any], state: StateFolder, store_for: Callable[[list[str], Path], Store]) -> Origin:
    root = Path(os.path.normpath(state.path / stored["root"]))

    def full(path: str) -> Path:
        return Path(os.path.normpath(root / path))

    try:
        fields = store_for(stored["secrets"], root).unpack(Packed(*stored["sealed"]))
    except Lost as problem:
        raise Refused(f"the run's stored workflow and inputs can't be read: {problem}") from None
    request = fields["request"]
    return Origin(**fields)._replace(
        request=Request(full(request["folder"]), request["path"] and full(request["path"]), request["mapping"]),
        texts={str(full(path)): text for path, text in fields["texts"].items()},
    )
