"""Compiles the workflows of one admission, each under the rules of its own folders and its callers'."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, closest, suggest
from yamldag.core.globs import glob_matcher
from yamldag.core.pools import Pool
from yamldag.language.document.document import Place
from yamldag.workflow.compiler import compile_workflow
from yamldag.workflow.drafts import Draft, read_draft
from yamldag.workflow.enforcement import Enforcer
from yamldag.workflow.fields import as_list, names_in, pools
from yamldag.workflow.model import Workflow
from yamldag.workflow.project import Project
from yamldag.workflow.rules import Rule
from yamldag.workflow.scope import Surroundings
from yamldag.workflow.shelf import Shelf
from yamldag.workflow.sources import shown_path

# The rules in force for the last of these folders, when the others' workflows call it.
RulesOf = Callable[[Sequence[Path]], tuple[Rule, ...]]


class Caller(NamedTuple):
    path: Path | None
    folder: Path
    project: Project
    # Its own and its callers'.
    pools: Mapping[str, Pool]


class Loader:
    def __init__(self, shelf: Shelf, rules_of: RulesOf, found: list[Diagnostic], refuses_early: bool) -> None:
        self._shelf = shelf
        self._rules_of = rules_of
        self._found = found
        self._refuses_early = refuses_early
        self._children: dict[object, Workflow | None] = {}
        self._depth_below: dict[Workflow, int] = {}
        # The workflows being compiled, outermost first.
        self._open: list[Caller] = []
        # The rules in force for any of the workflows compiled so far.
        self.rules: set[Rule] = set()

    def compile(self, draft: Draft, folder: Path, project: Project) -> Workflow:
        rules = self._rules_in(folder)
        self.rules.update(rules)
        _check_required_rules(draft, rules)
        enforcer = Enforcer(rules, is_top=not self._open, refuses_early=self._refuses_early)
        above = self._open[-1].pools if self._open else {}
        own = pools(draft.source.get("pools", {}), draft.place.reporting_to([]))
        self._open.append(Caller(draft.path, folder, project, {**above, **own}))
        try:
            around = Surroundings(folder, self._shelf.sources, self._load_child)
            workflow = compile_workflow(draft, project.inheritance._replace(callers_pools=above), around, enforcer)
        finally:
            self._open.pop()
        if rules and self._refuses_early:
            _check_tags(workflow, rules)
        children = [node.child for node in workflow.nodes.values() if node.child]
        self._depth_below[workflow] = max((self._depth_below[child] + 1 for child in children), default=0)
        workflow.size += sum(child.size for child in children)
        return workflow

    def _rules_in(self, folder: Path) -> tuple[Rule, ...]:
        return self._rules_of([*(caller.folder for caller in self._open), folder])

    def _load_child(self, path: Path, asker: Place) -> Workflow | None:
        if not self._may_open(path, asker):
            return None
        # Its own project, if a yamldag.yaml gives it one; else its caller's.
        own = self._shelf.project_of(path.parent)
        project = own if own.place else self._open[-1].project
        rules = frozenset((rule.label, rule.path) for rule in self._rules_in(path.parent))
        key = (path, project.root, rules, frozenset(self._open[-1].pools.values()))
        if key not in self._children:
            self._children[key] = self._compile_child(path, project)
        child = self._children[key]
        if child and len(self._open) + self._depth_below[child] > limits.WORKFLOW_DEPTH:
            _report_depth(asker)
            return None
        return child

    def _may_open(self, path: Path, asker: Place) -> bool:
        callers = [each.path.resolve() for each in self._open if each.path]
        if path.resolve() in callers:
            ring = " -> ".join(map(shown_path, (*callers[callers.index(path.resolve()) :], path)))
            asker.error("cycle", f"a workflow includes itself: {ring}", "to repeat work, use foreach or poll")
        elif len(self._open) > limits.WORKFLOW_DEPTH:
            _report_depth(asker)
        elif not self._shelf.sources.has(path):
            near = closest(path.name, [each.name for each in path.parent.glob("*.y*ml")])
            hint = (
                f"did you mean '{near}'?" if near else "a path starts from the folder of the file that it is written in"
            )
            asker.error("missing-file", f"there is no workflow at {shown_path(path)}", hint)
        else:
            return True
        return False

    def _compile_child(self, path: Path, project: Project) -> Workflow | None:
        try:
            return self.compile(read_draft(self._shelf.place_of(path, self._found), path), path.parent, project)
        except InvalidWorkflow as problem:
            self._found.extend(problem.diagnostics)
            return None


def _check_tags(workflow: Workflow, rules: Sequence[Rule]) -> None:
    """`tags: payment, eu` is one tag, so a rule for `payment` would not guard the node."""
    for node in workflow.nodes.values():
        for tag in (tag for tag in node.tags if "," in tag):
            for rule in rules:
                written = rule.place.document.value_at((*rule.place.at, "match", "tags"))
                selects = glob_matcher([*map(str, as_list(written))])
                if any(selects(part.strip()) for part in tag.split(",")) and not any(map(selects, node.tags)):
                    message = f"'{tag}' is one tag, so {rule} would not guard {node.id}"
                    (node.entry.place / "tags").error("wrong-type", message, "a list takes brackets: [a, b]")


def _check_required_rules(draft: Draft, rules: Sequence[Rule]) -> None:
    in_force = [rule.id for rule in rules] if "rules" in draft.source else ()
    for name, place in names_in(draft.source, "rules", draft.place):
        if name not in in_force:
            hint = f"run it inside its project, or give --rules; {suggest(name, in_force, 'rules in force')}"
            place.error("missing-rule", f"this workflow needs the rule '{name}', which is not in force", hint)


def _report_depth(asker: Place) -> None:
    asker.error("limit", f"sub-workflows are nested more than {limits.WORKFLOW_DEPTH} deep", "flatten some of them")
