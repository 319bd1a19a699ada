"""What a syntax needs to know of the place where its text is written."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Protocol

from yamldag.core.values import Binder
from yamldag.language.document.document import Place
from yamldag.language.expressions import Expression, Part, Read


class Site(Protocol):
    @property
    def node_ids(self) -> Collection[str]: ...

    @property
    def folder(self) -> Path: ...

    @property
    def broken(self) -> Binder:
        """Stands for text that had an error, so that validation goes on."""

    def parse(self, text: str, place: Place) -> list[Part]:
        """Split text into literals and references, and take note of what they read."""

    def mention(self, reads: Iterable[Read], place: Place, expression: Expression | None = None) -> None:
        """Check that the names mean something here, and keep them: a node's name makes an edge."""

    def means(self, name: str) -> bool: ...

    def settled_names(self) -> list[Read]:
        """What may be read without making a new edge."""

    def place_in(self, path: Path, asker: Place) -> Place:
        """For what is wrong inside a file that `read_file` has read."""

    def read_file(self, path: Path) -> str:
        """Read a file as one of the run's sources. Raises InvalidWorkflow."""
