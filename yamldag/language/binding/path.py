"""Binding values into a file path, so that none climbs out of the folder that the author named."""

from collections.abc import Sequence

from yamldag.core.errors import CallError
from yamldag.core.values import Binder, Scope
from yamldag.language.document.document import Place
from yamldag.language.expressions import Part

Parts = Sequence[Part]


def compile_path(parts: Parts, place: Place) -> Binder:
    parts = [part for part in parts if part != ""]
    if _climbs(parts, [part if isinstance(part, str) else "name" for part in parts]):
        place.error(
            "path-climbs",
            "the '..' after this path's reference leaves the folder that the path starts in",
            "put every '..' before the first reference",
        )

    def bind(scope: Scope) -> str:
        texts = [part if isinstance(part, str) else part.text(scope) for part in parts]
        check_path(parts, texts)
        return "".join(texts)

    return bind


def check_path(parts: Parts, texts: Sequence[str]) -> None:
    """Refuse the path that `texts` make, one for each of `parts`, unless it stays where it starts."""
    if any("\0" in text for text in texts):
        raise CallError("args", "a file path can't hold a NUL character")
    if _climbs(parts, texts):
        first = _first_confined(parts)
        references = " and ".join(f"$<{part.source}>" for part in parts[first:] if not isinstance(part, str))
        folder = _folder("".join(texts[:first])) or "./"
        raise CallError(
            "args",
            f"the value of {references} climbs out of the folder '{folder}'; "
            "give a name inside it, or start the path with the reference to allow any place",
        )


def _first_confined(parts: Parts) -> int:
    """The index of the first reference that does not start the path."""
    return next((index for index, part in enumerate(parts) if index and not isinstance(part, str)), len(parts))


def _folder(start: str) -> str:
    return start[: start.rfind("/") + 1]


def _climbs(parts: Parts, texts: Sequence[str]) -> bool:
    first = _first_confined(parts)
    if first == len(parts):
        return False
    folder = _folder("".join(texts[:first]))
    rest = "".join(texts)[len(folder) :]
    if not folder and (rest.startswith(("/", "~/")) or (rest.startswith("~") and not any(texts[:first]))):
        return True
    depth = 0
    for name in rest.split("/"):
        depth += {"..": -1, ".": 0, "": 0}.get(name, 1)
        if depth < 0:
            return True
    return False
