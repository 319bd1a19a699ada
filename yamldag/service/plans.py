"""Where a model's plan starts: a workflow with no nodes, under the project's rules."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from yamldag.core.diagnostics import suggest
from yamldag.core.errors import Refused
from yamldag.core.globs import has_wildcard
from yamldag.service.loading import StrPath, rules_beyond_project
from yamldag.workflow.loader import Admitted, Request, admit
from yamldag.workflow.protection import Allowance
from yamldag.workflow.shelf import Shelf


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
