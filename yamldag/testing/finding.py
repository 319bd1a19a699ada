"""Finding the test files under some paths, and reading them all before any case runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.service.loading import find_workflow, toolbox
from yamldag.service.searching import TEST_SUFFIXES, kind_of_file, yaml_files
from yamldag.testing.model import Suite
from yamldag.testing.reading import read_suite
from yamldag.workflow.shelf import Shelf


def load_suites(paths: Sequence[Path]) -> list[Suite]:
    """Raises Refused if there is no test, or if a test or its workflow has errors."""
    files = dict.fromkeys(file for path in paths for file in (_search(path) if path.is_dir() else [_named(path)]))
    if not files:
        where = ", ".join(map(str, paths))
        raise Refused(f"found no *.test.yaml file in {where}; `yamldag init` makes a project with examples")
    shelf = Shelf(toolbox())
    found: list[Diagnostic] = []
    suites = [read_suite(file, shelf, found) for file in files]
    if any(each.severity == "error" for each in found):
        raise InvalidWorkflow(found)
    return [suite for suite in suites if suite]


def _search(top: Path) -> Iterator[Path]:
    return (path for path in yaml_files(top) if path.name.endswith(TEST_SUFFIXES) and kind_of_file(path))


def _named(name: Path) -> Path:
    """A workflow stands for the test beside it."""
    path = find_workflow(name)
    return next(filter(Path.is_file, map(path.with_suffix, TEST_SUFFIXES)), path)
