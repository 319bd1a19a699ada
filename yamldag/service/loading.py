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
from yamldag.workflow.loader import Admitted, Request, admit
from yamldag.workflow.patches import Patch
from yamldag.workflow.project import Shelf, Toolbox, find_root, rule_paths_in
from yamldag.workflow.protection import Allowance
from yamldag.workflow.sources import absolute

StrPath = str | os.PathLike[str]


def _installed_tools() -> Iterable[Tool]:
    from yamldag.tools.plugins import installed_tools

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


def admit_source(
    source: StrPath | Mapping[str, Any],
    shelf: Shelf,
    rule_paths: Iterable[StrPath] = (),
    patches: Iterable[StrPath] = (),
) -> Admitted:
    if isinstance(source, Mapping):
        request = Request(Path.cwd(), mapping=source)
    else:
        path = find_workflow(source)
        request = Request(path.parent, path)
    more_rules = rules_beyond_project(rule_paths)
    return admit(request._replace(rule_paths=more_rules, patches=tuple(map(patch_from, patches))), shelf)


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


def empty_plan(folder: Path, shelf: Shelf, rule_paths: Iterable[StrPath] = (), **keys: Any) -> Admitted:
    mapping = {"name": "plan", **keys, "nodes": {}}
    return admit(Request(folder, mapping=mapping, rule_paths=rules_beyond_project(rule_paths)), shelf)


def require_tools(empty: Admitted, named: Sequence[str]) -> None:
    """`named` are the names and globs given with `--tool`. Raises Refused."""
    catalogue = empty.workflow.catalogue
    for name in named:
        if not (has_wildcard(name) or catalogue.get(name)):
            raise Refused(f"--tool: unknown tool '{name}'; {suggest(name, catalogue.names_for(name), 'tools')}")


def allowed_tools(empty: Admitted, named: Sequence[str]) -> list[str]:
    """The named tools add to those that a model may always call."""
    return list(dict.fromkeys([*Allowance(empty.workflow).callees(), *named]))


# A project's workflows, for a process that serves them all.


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
