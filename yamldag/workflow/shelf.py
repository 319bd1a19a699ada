"""Projects and rules, as one set of sources has them."""

from collections.abc import Sequence
from pathlib import Path

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document
from yamldag.workflow.project import CONFIG_NAME, Project, Toolbox, find_root, load_project
from yamldag.workflow.rulebook import Rulebook, distinct
from yamldag.workflow.rules import Rule
from yamldag.workflow.scope import Surroundings
from yamldag.workflow.sources import Sources, shown_path


class Shelf:
    """Each is read once, so checking many workflows of one project costs little more than their own files."""

    def __init__(self, toolbox: Toolbox, sources: Sources | None = None) -> None:
        self.toolbox = toolbox
        self.sources = sources or Sources()
        # Problems in the projects' own files.
        self.found: list[Diagnostic] = []
        self.rulebook = Rulebook(self.sources, self.found)
        self._projects: dict[Path, Project] = {}
        self._rules: dict[Path, list[Rule]] = {}

    def place_of(self, path: Path, found: list[Diagnostic]) -> Place:
        """Raises InvalidWorkflow with all that was found so far."""
        try:
            text = self.sources.read(path)
        except InvalidWorkflow as problem:
            raise InvalidWorkflow([*found, *problem.diagnostics]) from None
        return Place(parse_document(text, shown_path(path), found), (), found)

    def project_of(self, folder: Path) -> Project:
        if folder not in self.sources.roots:
            self.sources.roots[folder] = find_root(folder, self.sources.has)
        root = self.sources.roots[folder]
        if root not in self._projects:
            place = self.place_of(root / CONFIG_NAME, self.found) if self.sources.has(root / CONFIG_NAME) else None
            around = Surroundings(root, self.sources, lambda path, asker: None)
            self._projects[root] = load_project(root, place, self.toolbox, around)
        return self._projects[root]

    def rules_of(self, folders: Sequence[Path], paths: Sequence[Path], paths_must_exist: bool) -> list[Rule]:
        """Those of a workflow's folder and its callers', the outermost first, and those at the given paths."""
        for folder in folders:
            if folder not in self._rules:
                self._rules[folder] = list(self.rulebook.for_folder(folder, self.project_of(folder)))
        given = self.rulebook.given(paths, self.project_of(folders[0]), paths_must_exist)
        return distinct([*(rule for folder in folders for rule in self._rules[folder]), *given])
