"""A text for a workflow's file, judged as if it were saved."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.language.document.reader import parse_document
from yamldag.report.plan import guards_of
from yamldag.server.editor.files import SavedFile
from yamldag.service.confinement import confined_path
from yamldag.service.loading import admit_source, toolbox
from yamldag.workflow.catalogue import with_named_tools
from yamldag.workflow.drafts import read_draft
from yamldag.workflow.model import Catalogue, Workflow
from yamldag.workflow.project import rule_paths_in
from yamldag.workflow.rules import Rule
from yamldag.workflow.scope import Surroundings
from yamldag.workflow.shelf import Shelf
from yamldag.workflow.sources import Sources, shown_path


class _ProjectSources(Sources):
    """Diagnostics and changes quote the files that a text names, so it may name none outside the project."""

    root: Path | None = None

    def read(self, path: Path) -> str:
        try:
            if self.root and path not in self.texts:
                confined_path(str(path), self.root)
        except Refused as refusal:
            found = Diagnostic(shown_path(path), 1, 1, "error", "unreadable-file", str(refusal))
            raise InvalidWorkflow([found]) from None
        return super().read(path)


class Revision:
    def __init__(self, file: SavedFile, text: str) -> None:
        self.text = text
        self._path = file.path
        sources = _ProjectSources()
        self._shelf = Shelf(toolbox(), sources)
        # The project's own settings may keep its rules anywhere.
        self._in_force = self._shelf.rules_of([file.path.parent], rule_paths_in(os.environ), paths_must_exist=False)
        sources.root, sources.texts[file.path] = file.root, text

    @property
    def workflow(self) -> Workflow | None:
        """None if there are errors."""
        return self._outcome[0]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self._outcome[1]

    @cached_property
    def _outcome(self) -> tuple[Workflow | None, list[Diagnostic]]:
        try:
            admitted = admit_source(self._path, self._shelf)
        except InvalidWorkflow as problem:
            return None, problem.diagnostics
        return admitted.workflow, admitted.warnings

    @cached_property
    def catalogue(self) -> Catalogue:
        """The tools in reach, also while the text has errors."""
        given = self._shelf.project_of(self._path.parent).inheritance
        try:
            draft = read_draft(self._shelf.place_of(self._path, []), self._path)
        except InvalidWorkflow:
            return given.catalogue
        around = Surroundings(self._path.parent, self._shelf.sources, lambda path, asker: None)
        return with_named_tools(given.catalogue, draft.tools, around, given.secrets, in_project=False)

    def rules(self) -> list[tuple[Rule, list[str]]]:
        """Each rule in force with the nodes that it guards, those that guard any first."""
        members = self.workflow.family() if self.workflow else []
        met = [guard.rule for member in members for node in member.nodes.values() for guard in node.guards]
        guards = guards_of(self.workflow) if self.workflow else {}
        rules = {rule.label: rule for rule in (*met, *self._in_force)}
        return [(rule, [node for node in guards if label in guards[node]]) for label, rule in rules.items()]


def nodes_in(text: str) -> dict[str, dict[str, Any]] | None:
    """As they are written, right or wrong. None if the text can't be read as far as that."""
    found: list[Diagnostic] = []
    try:
        workflow = parse_document(text, "", found).value
    except InvalidWorkflow:
        return None
    if found or not isinstance(workflow, dict):
        return None
    sections = [workflow.get(name) or {} for name in ("nodes", "finally")]
    if not all(isinstance(section, dict) for section in sections):
        return None
    return {name: node if isinstance(node, dict) else {} for section in sections for name, node in section.items()}
