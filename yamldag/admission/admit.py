"""The admission itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.admission.loader import Loader
from yamldag.admission.project import Project, Toolbox, find_root
from yamldag.compiler.demands import Demands, demands_of
from yamldag.compiler.drafts import read_draft
from yamldag.compiler.model import Workflow
from yamldag.compiler.sources import Sources
from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, in_reading_order
from yamldag.document import Document, Place


class Request(NamedTuple):
    """What to admit: a file, or a mapping that stands in `folder`. All paths are absolute."""

    folder: Path
    path: Path | None = None
    mapping: Mapping[str, Any] | None = None


class Admitted(NamedTuple):
    workflow: Workflow
    project: Project
    request: Request
    toolbox: Toolbox
    sources: Sources
    warnings: list[Diagnostic]
    demands: Demands


def admit(request: Request, toolbox: Toolbox, sources: Sources | None = None) -> Admitted:
    """Raises InvalidWorkflow with every problem that one pass can find."""
    loader = Loader(toolbox, sources or Sources())
    project = loader.project_at(find_root(request.folder, loader.sources.has))
    if request.path:
        place = loader.place_of(request.path)
    else:
        place = Place(Document.from_value(request.mapping, "<workflow>"), (), loader.found)
    workflow = loader.compile(read_draft(place, request.path), request.folder, project)
    if workflow.size > limits.NODES:
        message = f"with its sub-workflows, this workflow has more than {limits.NODES:,} nodes"
        (place / "nodes").error("limit", message, "split it into several runs", key=True)
    if any(found.severity == "error" for found in loader.found):
        raise InvalidWorkflow(loader.found)
    return Admitted(
        workflow, project, request, toolbox, loader.sources, in_reading_order(loader.found), demands_of(workflow)
    )
