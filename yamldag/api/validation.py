"""Checking files and folders. Nothing here runs a node, imports the project's code or opens a connection."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yamldag.admission import CONFIG_NAME, Request, Toolbox, admit
from yamldag.admission.loader import Loader
from yamldag.api.loading import find_workflow, toolbox
from yamldag.compiler.sources import Sources, absolute
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, in_reading_order

Check = Callable[[Path, Toolbox, Sources], list[Diagnostic]]
NOT_SEARCHED = {"node_modules", "__pycache__", "site-packages"}
TEST_SUFFIXES = (".test.yaml", ".test.yml")
SNIFFED_BYTES = 1 << 20
# Judged on the text, so that a workflow that is too broken to parse is still known for one.
WORKFLOW_SIGNS = re.compile(
    r"""^["']?nodes["']?\s*:|^\s*\{\s*["']?nodes|\$<[^\W\d]|\A\s*nodes *:|^ *[Nn]odes? *:(?:.*\n){0,9}?.*\b(?:run|tool):""",
    re.MULTILINE,
)
FOREIGN_SIGNS = re.compile(r"^apiVersion:", re.MULTILINE)


class Findings(NamedTuple):
    diagnostics: list[Diagnostic]
    # How many files of each kind.
    checked: Counter[str]
    passed_over: int


def validate(paths: Iterable[Path], more_checks: Mapping[str, Check]) -> Findings:
    """`more_checks` are those for the kinds of file that packages above this one read."""
    tools, sources, checks = toolbox(), Sources(), {**CHECKS, **more_checks}
    found: list[Diagnostic] = []
    checked: Counter[str] = Counter()
    passed_over = 0
    files = {file: not path.is_dir() for path in paths for file in (yaml_files(path) if path.is_dir() else [path])}
    for path, named in files.items():
        kind = _kind_of(path) or ("workflow" if named else None)
        if kind is None:
            passed_over += 1
            continue
        checked[kind] += 1
        try:
            found += checks[kind](find_workflow(path), tools, sources)
        except InvalidWorkflow as problem:
            found += problem.diagnostics
    return Findings(in_reading_order(found), checked, passed_over)


def yaml_files(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(absolute(top)):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in NOT_SEARCHED)
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".yaml", ".yml")))


def _kind_of(path: Path) -> str | None:
    if path.name == CONFIG_NAME:
        return "config"
    if path.name.endswith(TEST_SUFFIXES):
        return "test"
    with suppress(OSError), path.open("rb") as file:
        # The signs are ASCII, so dropping all else finds them in any encoding, even a wrong one.
        text = file.read(SNIFFED_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
        return "workflow" if WORKFLOW_SIGNS.search(text) and not FOREIGN_SIGNS.search(text) else None
    return "workflow"


def _check_workflow(path: Path, tools: Toolbox, sources: Sources) -> list[Diagnostic]:
    return admit(Request(path.parent, path), tools, sources).warnings


def _check_config(path: Path, tools: Toolbox, sources: Sources) -> list[Diagnostic]:
    loader = Loader(tools, sources)
    loader.project_at(path.parent)
    return loader.found


CHECKS: dict[str, Check] = {"workflow": _check_workflow, "config": _check_config}
