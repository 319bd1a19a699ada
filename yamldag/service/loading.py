"""From what a caller names to an admitted workflow."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, closest
from yamldag.core.errors import Refused
from yamldag.core.tool import Tool
from yamldag.language.document.document import Document
from yamldag.tools.builtin import BUILT_IN
from yamldag.workflow.loader import Admitted, Request, admit
from yamldag.workflow.patches import Patch
from yamldag.workflow.project import Toolbox, find_root, rule_paths_in
from yamldag.workflow.shelf import Shelf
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
