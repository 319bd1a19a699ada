"""The admission itself."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, in_reading_order
from yamldag.language.document.document import Document, Place
from yamldag.record.events import Patched
from yamldag.workflow.admission_loader import Loader, RulesOf
from yamldag.workflow.drafts import read_draft
from yamldag.workflow.enforcement import report_misspellings, report_unmet
from yamldag.workflow.model import Workflow
from yamldag.workflow.patches import Patch, apply_patch
from yamldag.workflow.project import Project
from yamldag.workflow.requirements import Demands, demands_of
from yamldag.workflow.rulebook import together
from yamldag.workflow.rules import Rule
from yamldag.workflow.shelf import Shelf


class Request(NamedTuple):
    """What to admit: a file, or a mapping that stands in `folder`. All paths are absolute."""

    folder: Path
    path: Path | None = None
    mapping: Mapping[str, Any] | None = None
    # Beyond those that the project has.
    rule_paths: tuple[Path, ...] = ()
    patches: tuple[Patch, ...] = ()


class Admitted(NamedTuple):
    workflow: Workflow
    project: Project
    request: Request
    shelf: Shelf
    rule_shelves: Sequence[Shelf]
    warnings: list[Diagnostic]
    demands: Demands
    # Each patch as it was read.
    patches: list[Patched]

    def patched(self, patch: Patch) -> "Admitted":
        """Raises InvalidWorkflow, and changes nothing."""
        return admit(self.request._replace(patches=(*self.request.patches, patch)), self.shelf, self.rule_shelves)


def admit(request: Request, shelf: Shelf, rule_shelves: Sequence[Shelf] = ()) -> Admitted:
    """Raises InvalidWorkflow with every problem that one pass can find.

    A resumed run is under the rules of several shelves: the disk's first, then those stored with it.
    """
    found: list[Diagnostic] = []
    project = shelf.project_of(request.folder)
    try:
        workflow, patches = _compile(request, shelf, project, rule_shelves, found)
    except InvalidWorkflow as problem:
        raise InvalidWorkflow([*shelf.found, *problem.diagnostics]) from None
    found += [each for source in {shelf, *rule_shelves} for each in source.found]
    if any(each.severity == "error" for each in found):
        raise InvalidWorkflow(found)
    if not request.path:
        # The caller may go on to change its own mapping.
        request = request._replace(mapping=workflow.place.document.value)
    return Admitted(
        workflow, project, request, shelf, rule_shelves, in_reading_order(found), demands_of(workflow), patches
    )


def _rules_of(request: Request, shelves: Sequence[Shelf], is_new: bool) -> RulesOf:
    @cache
    def of_folders(*folders: Path) -> tuple[Rule, ...]:
        # At a resume, a path that is gone costs nothing: its rules are stored with the run.
        return together([each.rules_of(folders, request.rule_paths, is_new) for each in shelves])

    return lambda folders: of_folders(*dict.fromkeys(folders))


def _compile(
    request: Request, shelf: Shelf, project: Project, rule_shelves: Sequence[Shelf], found: list[Diagnostic]
) -> tuple[Workflow, list[Patched]]:
    if request.path:
        place = shelf.place_of(request.path, found)
    else:
        place = Place(Document.from_value(request.mapping, "<workflow>"), (), found)
    template = draft = read_draft(place, request.path)
    patches = []
    for patch in request.patches:
        at = (
            shelf.place_of(patch.path, found)
            if patch.path
            else Place(Document.from_value(patch.value, "<patch>"), (), found)
        )
        draft, as_read = apply_patch(draft, patch, at, template)
        patches.append(as_read)
    # A rule that came after a run began must not refuse it for calls that are past; the gate refuses those to come.
    is_new = not (rule_shelves or shelf.sources.are_stored)
    loader = Loader(shelf, _rules_of(request, rule_shelves or [shelf], is_new), found, refuses_early=is_new)
    workflow = loader.compile(draft, request.folder, project)
    if is_new:
        report_unmet(workflow.awaited)
    # A rule that is stored with a run can't be corrected, so only those on disk are checked.
    on_disk = [each.found for each in rule_shelves or [shelf] if not each.sources.are_stored]
    editable = [rule for rule in loader.rules if any(rule.place.found is each for each in on_disk)]
    report_misspellings(editable, workflow, found)
    if workflow.size > limits.NODES:
        message = f"with its sub-workflows, this workflow has more than {limits.NODES:,} nodes"
        (place / "nodes").error("limit", message, "split it into several runs", key=True)
    return workflow, patches
