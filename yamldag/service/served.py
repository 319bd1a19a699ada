"""A project's workflows, for a process that serves them all."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.service.loading import admit_source, toolbox
from yamldag.workflow.loader import Admitted
from yamldag.workflow.shelf import Shelf


def admit_each(paths: Iterable[Path], root: Path) -> Iterator[tuple[Path, Admitted | InvalidWorkflow]]:
    """One broken file stops no other. Those of a project inside this one are passed over."""
    shelf = Shelf(toolbox())
    for path in paths:
        try:
            admitted = admit_source(path, shelf)
        except InvalidWorkflow as problem:
            yield path, problem
            # Problems on a shelf count against all that is admitted from it later.
            shelf = Shelf(toolbox()) if shelf.found else shelf
        else:
            if not admitted.project.place or admitted.project.root == root:
                yield path, admitted
