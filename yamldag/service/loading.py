"""From what a caller names to an admitted workflow."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, closest, suggest
from yamldag.core.errors import Refused
from yamldag.core.ids import has_wildcard
from yamldag.core.tool import Tool
from yamldag.language.document.document import Document
from yamldag.tools.builtin import BUILT_IN
from yamldag.workflow.loader import LoadedWorkflow, LoadRequest, load_workflow
from yamldag.workflow.patches import Patch
from yamldag.workflow.project import ProjectCache, Toolbox, find_root, rule_paths_in
from yamldag.workflow.protection import AllowedTools
from yamldag.workflow.sources import absolute

StrPath = str | os.PathLike[str]


def _installed_tools() -> Iterable[Tool]:
    from yamldag.tools.functions import installed_tools

    return installed_tools()


def toolbox(own: Sequence[Tool] = ()) -> Toolbox:
    taken = {tool.name for tool in BUILT_IN}
    for tool in own:
        if tool.name in taken:
            raise Refused(f"there already is a tool '{tool.name}'; give yours another name, as with tool(name=...)")
        taken.add(tool.name)
    return Toolbox([*BUILT_IN, *own], _installed_tools)


def find_workflow(name: StrPath) -> Path:
    """A file as given, else in the project's `templates/`."""
    path = absolute(name)
    if path.is_file() or path.is_fifo():
        return path
    templates = find_root(Path.cwd()) / "templates"
    if (templates / name).is_file():
        return absolute(templates / name)
    nearby = [each.name for folder in (path.parent, templates) for each in folder.glob("*.y*ml")]
    near = closest(path.name, nearby) or closest(f"{path.name}.yaml", nearby)
    message = (
        "this is a folder, not a workflow file" if path.is_dir() else "there is no such file, here or in templates/"
    )
    hint = f"did you mean '{near}'?" if near else "`yamldag init` makes a project with examples"
    raise InvalidWorkflow([Diagnostic(os.fspath(name), 1, 1, "error", "missing-file", message, hint)])


def load_source(
    source: StrPath | Mapping[str, Any],
    projects: ProjectCache,
    rule_paths: Iterable[StrPath] = (),
    patches: Iterable[StrPath] = (),
) -> LoadedWorkflow:
    if isinstance(source, Mapping):
        request = LoadRequest(Path.cwd(), mapping=source)
    else:
        path = find_workflow(source)
        request = LoadRequest(path.parent, path)
    more_rules = rules_beyond_project(rule_paths)
    return load_workflow(request._replace(rule_paths=more_rules, patches=tuple(map(patch_from, patches))), projects)


def rules_beyond_project(rule_paths: Iterable[StrPath]) -> tuple[Path, ...]:
    """Those that the caller names, and those that the environment does."""
    return (*map(absolute, rule_paths), *rule_paths_in(os.environ))


def patch_from(source: StrPath | Mapping[str, Any]) -> Patch:
    """A person's patch."""
    return (
        Patch(None, Document.from_value(source, "<patch>").value)
        if isinstance(source, Mapping)
        else Patch(absolute(source))
    )


# Where a model's plan starts: a workflow with no nodes, under the project's rules.


def empty_plan(folder: Path, projects: ProjectCache, rule_paths: Iterable[StrPath] = (), **keys: Any) -> LoadedWorkflow:
    mapping = {"name": "plan", **keys, "nodes": {}}
    return load_workflow(LoadRequest(folder, mapping=mapping, rule_paths=rules_beyond_project(rule_paths)), projects)


def require_tools(empty: LoadedWorkflow, named: Sequence[str]) -> None:
    """`named` are the names and globs given with `--tool`. Raises Refused."""
    catalogue = empty.workflow.catalogue
    for name in named:
        if not (has_wildcard(name) or catalogue.get(name)):
            raise Refused(f"--tool: unknown tool '{name}'; {suggest(name, catalogue.names_for(name), 'tools')}")


def allowed_tools(empty: LoadedWorkflow, named: Sequence[str]) -> list[str]:
    """The named tools add to those that a model may always call."""
    return list(dict.fromkeys([*AllowedTools(empty.workflow).callees(), *named]))


# A project's workflows, for a process that serves them all.


def load_each(paths: Iterable[Path], root: Path) -> Iterator[tuple[Path, LoadedWorkflow | InvalidWorkflow]]:
    """One broken file stops no other. Those of a project inside this one are passed over."""
    projects = ProjectCache(toolbox())
    for path in paths:
        try:
            loaded = load_source(path, projects)
        except InvalidWorkflow as problem:
            yield path, problem
            # Problems on a shelf count against all that is admitted from it later.
            projects = ProjectCache(toolbox()) if projects.found else projects
        else:
            if not loaded.project.place or loaded.project.root == root:
                yield path, loaded
