"""A project: its root, and what its `yamldag.yaml` gives every workflow."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.core.tool import Tool
from yamldag.language.document.document import Place
from yamldag.workflow import fields
from yamldag.workflow.catalogue import callee_of, with_named_tools
from yamldag.workflow.checks.credentials import check_credentials
from yamldag.workflow.checks.model_calls import check_model_name
from yamldag.workflow.compiler import Inheritance
from yamldag.workflow.drafts import read_draft
from yamldag.workflow.model import Callee, Catalogue
from yamldag.workflow.scope import Surroundings
from yamldag.workflow.servers import compile_servers
from yamldag.workflow.sources import absolute

CONFIG_NAME = "yamldag.yaml"


class Toolbox:
    """The tools that are written in Python: those at hand, and a search for those in installed packages."""

    def __init__(self, at_hand: Iterable[Tool], search: Callable[[], Iterable[Tool]]) -> None:
        @cache
        def installed() -> dict[str, Callee]:
            return {tool.name: callee_of(tool) for tool in search()}

        self.catalogue = Catalogue({tool.name: callee_of(tool) for tool in at_hand}, installed)


def rule_paths_in(environ: Mapping[str, str]) -> tuple[Path, ...]:
    return tuple(absolute(path) for path in environ.get("YAMLDAG_RULES", "").split(os.pathsep) if path)


class Project(NamedTuple):
    root: Path
    settings: Mapping[str, Any]
    # Of the settings; None without a yamldag.yaml.
    place: Place | None
    inheritance: Inheritance


def find_root(folder: Path, is_file: Callable[[Path], bool] = Path.is_file) -> Path:
    upward = (folder, *folder.parents)
    with_config = next((each for each in upward if is_file(each / CONFIG_NAME)), None)
    return with_config or next((each for each in upward if (each / ".git").exists()), folder)


def load_project(root: Path, place: Place | None, toolbox: Toolbox, around: Surroundings) -> Project:
    if place is None:
        return Project(root, {}, None, Inheritance(root, toolbox.catalogue, {}, ()))
    draft = read_draft(place, root / CONFIG_NAME, "config")
    check_model_name(draft.source.get("model"), place / "model")
    if "worker_timeout" in draft.source:
        fields.duration(draft.source["worker_timeout"], place / "worker_timeout")
    base = toolbox.catalogue
    servers = compile_servers(draft.source.get("mcp", {}), place / "mcp", around, base.known)
    secrets = [
        *fields.as_list(draft.source.get("secrets")),
        *(name for each in servers.values() for name in each.secrets),
    ]
    pools = fields.pools(draft.source.get("pools", {}), place / "pools")
    catalogue = with_named_tools(replace(base, servers=servers), draft.tools, around, secrets, in_project=True)
    check_credentials(place)
    return Project(root, draft.source, place, Inheritance(root, catalogue, pools, secrets))
