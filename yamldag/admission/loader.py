"""Reads and compiles the files of one admission, each once."""

from pathlib import Path

from yamldag.admission.project import CONFIG_NAME, Project, Toolbox, find_root, load_project
from yamldag.compiler.drafts import Draft, read_draft
from yamldag.compiler.model import Workflow
from yamldag.compiler.site import Surroundings
from yamldag.compiler.sources import Sources, shown_path
from yamldag.compiler.workflows import compile_workflow
from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, closest
from yamldag.document import Place, parse_document


class Loader:
    def __init__(self, toolbox: Toolbox, sources: Sources) -> None:
        self.sources = sources
        self.found: list[Diagnostic] = []
        self._toolbox = toolbox
        self._projects: dict[Path, Project] = {}
        self._children: dict[tuple[Path, Path], Workflow | None] = {}
        self._depth_below: dict[Workflow, int] = {}
        # The workflows being compiled, outermost first, each with its project.
        self._open: list[tuple[Path | None, Project]] = []

    def place_of(self, path: Path) -> Place:
        """Raises InvalidWorkflow with all that was found so far."""
        try:
            text = self.sources.read(path)
        except InvalidWorkflow as problem:
            raise InvalidWorkflow([*self.found, *problem.diagnostics]) from None
        return Place(parse_document(text, shown_path(path), self.found), (), self.found)

    def around(self, folder: Path) -> Surroundings:
        return Surroundings(folder, self.sources, self._load_child)

    def project_at(self, root: Path) -> Project:
        if root not in self._projects:
            # A project tool may wrap a workflow of the same project, which then sees the built-in tools only.
            self._projects[root] = load_project(root, None, self._toolbox, self.around(root))
            if self.sources.has(root / CONFIG_NAME):
                place = self.place_of(root / CONFIG_NAME)
                self._projects[root] = load_project(root, place, self._toolbox, self.around(root))
        return self._projects[root]

    def compile(self, draft: Draft, folder: Path, project: Project) -> Workflow:
        self._open.append((draft.path, project))
        try:
            workflow = compile_workflow(draft, project.inheritance, self.around(folder))
        finally:
            self._open.pop()
        children = [node.base.child for node in workflow.nodes.values() if node.base.child]
        self._depth_below[workflow] = max((self._depth_below[child] + 1 for child in children), default=0)
        workflow.size += sum(child.size for child in children)
        return workflow

    def _load_child(self, path: Path, asker: Place) -> Workflow | None:
        if not self._may_open(path, asker):
            return None
        project = self._project_of_child(path)
        if (path, project.root) not in self._children:
            self._children[path, project.root] = self._compile_child(path, project)
        child = self._children[path, project.root]
        if child and len(self._open) + self._depth_below[child] > limits.WORKFLOW_DEPTH:
            _report_depth(asker)
            return None
        return child

    def _may_open(self, path: Path, asker: Place) -> bool:
        callers = [each.resolve() for each, _ in self._open if each]
        if path.resolve() in callers:
            ring = [shown_path(each) for each in (*callers[callers.index(path.resolve()) :], path)]
            asker.error(
                "cycle", f"a workflow includes itself: {' -> '.join(ring)}", "to repeat work, use foreach or poll"
            )
        elif len(self._open) > limits.WORKFLOW_DEPTH:
            _report_depth(asker)
        elif not self.sources.has(path):
            near = closest(path.name, [each.name for each in path.parent.glob("*.y*ml")])
            hint = (
                f"did you mean '{near}'?" if near else "a path starts from the folder of the file that it is written in"
            )
            asker.error("missing-file", f"there is no workflow at {shown_path(path)}", hint)
        else:
            return True
        return False

    def _project_of_child(self, path: Path) -> Project:
        """Its own, if a yamldag.yaml gives it one; else its caller's."""
        root = find_root(path.parent, self.sources.has)
        caller = self._open[-1][1] if self._open else None
        return caller if caller and not self.sources.has(root / CONFIG_NAME) else self.project_at(root)

    def _compile_child(self, path: Path, project: Project) -> Workflow | None:
        try:
            return self.compile(read_draft(self.place_of(path), path), path.parent, project)
        except InvalidWorkflow as problem:
            self.found.extend(problem.diagnostics)
            return None


def _report_depth(asker: Place) -> None:
    asker.error("limit", f"sub-workflows are nested more than {limits.WORKFLOW_DEPTH} deep", "flatten some of them")
