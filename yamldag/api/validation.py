"""Checking files and folders. Nothing here runs a node, imports the project's code or opens a connection."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from yamldag.admission import CONFIG_NAME, Request, Toolbox, admit
from yamldag.admission.loader import Loader
from yamldag.api.loading import find_workflow, toolbox
from yamldag.compiler.sources import Sources, absolute
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, in_reading_order

NOT_SEARCHED = {"node_modules", "__pycache__", "site-packages"}
# Judged on the text, so that a workflow that is too broken to parse is still known for one.
WORKFLOW_SIGNS = re.compile(r"""^["']?nodes["']?\s*:|^\s*\{\s*["']?nodes|\$<[^\W\d]""", re.MULTILINE)


class Findings(NamedTuple):
    diagnostics: list[Diagnostic]
    # How many files of each kind.
    checked: Counter[str]
    passed_over: int


def validate(paths: Iterable[Path]) -> Findings:
    tools, sources = toolbox(), Sources()
    found: list[Diagnostic] = []
    checked: Counter[str] = Counter()
    passed_over = 0
    for path, named in dict(_files(paths)).items():
        kind = "workflow"
        try:
            path = find_workflow(path) if named else absolute(path)
            if path.name == CONFIG_NAME:
                kind = "config"
            elif not named and not WORKFLOW_SIGNS.search(sources.read(path)):
                passed_over += 1
                continue
            found += CHECKS[kind](path, tools, sources)
        except InvalidWorkflow as problem:
            found += problem.diagnostics
        checked[kind] += 1
    return Findings(in_reading_order(found), checked, passed_over)


def _files(paths: Iterable[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was named rather than found."""
    for path in paths:
        if not path.is_dir():
            yield path, True
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in NOT_SEARCHED)
            yield from ((Path(folder, name), False) for name in sorted(names) if name.endswith((".yaml", ".yml")))


def _check_workflow(path: Path, tools: Toolbox, sources: Sources) -> list[Diagnostic]:
    return admit(Request(path.parent, path), tools, sources).warnings


def _check_config(path: Path, tools: Toolbox, sources: Sources) -> list[Diagnostic]:
    loader = Loader(tools, sources)
    loader.project_at(path.parent)
    return loader.found


CHECKS = {"workflow": _check_workflow, "config": _check_config}
