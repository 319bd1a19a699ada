"""Checking files and folders. Nothing here runs a node, imports the project's code or opens a connection."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from yamldag.admission import CONFIG_NAME, Shelf
from yamldag.admission.patches import read_patch
from yamldag.admission.rulebook import RULES_FOLDER
from yamldag.api.loading import admit_source, find_workflow, toolbox
from yamldag.compiler.sources import absolute, shown_path
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, in_reading_order
from yamldag.report.plan import guards_of

Check = Callable[[Path, Shelf], list[Diagnostic]]
NOT_SEARCHED = {"node_modules", "__pycache__", "site-packages"}
TEST_SUFFIXES = (".test.yaml", ".test.yml")
SNIFFED_BYTES = 1 << 20
# Judged on the text, in this order, so that a file that is too broken to parse is still known for what it is.
SIGNS = {
    None: r"^apiVersion:",
    "workflow": r"""^["']?nodes["']?\s*:|\A\s*nodes *:|^\s*\{\s*["']?nodes""",
    "patch": r"""^["']?ops["']?\s*:[\s\S]*?\bop["']?:""",
    "rule": r"^match:[\s\S]*?^(?:check|after|deny|set|max_calls):|\$<target\.",
}
FAINT_WORKFLOW_SIGNS = r"\$<[^\W\d]|^ *[Nn]odes? *:(?:.*\n){0,9}?.*\b(?:run|tool):"


class Validation:
    def __init__(self, rule_paths: Sequence[Path], more_checks: Mapping[str, Check]) -> None:
        """`more_checks` are for the kinds of file that packages above this one read."""
        self._shelf = Shelf(toolbox())
        self._rule_paths = rule_paths
        self._checks = {"workflow": self._workflow, "config": _config, "rule": _rule, "patch": _patch, **more_checks}
        self._children: set[Path | None] = set()
        self.diagnostics: list[Diagnostic] = []
        # How many files of each kind.
        self.checked: Counter[str] = Counter()
        self.passed_over = 0
        # File to node to the rules that guard it.
        self.guards: dict[str, dict[str, list[str]]] = {}

    def check(self, paths: Iterable[Path]) -> None:
        files = {file: not path.is_dir() for path in paths for file in (yaml_files(path) if path.is_dir() else [path])}
        kinds = {path: _kind_of(path, named) for path, named in files.items()}
        # Workflows come first, since they show which of the other files are rules in force.
        results = {
            path: self._file(path, kind) for path, kind in sorted(kinds.items(), key=lambda each: each[1] != "workflow")
        }
        for path, found in results.items():
            # What a rule wants a child to come after may stand in its caller, which has been checked with it.
            is_child = absolute(path) in self._children
            self.diagnostics += [each for each in found if not (is_child and each.code == "rule-unmet")]
        self.diagnostics = in_reading_order([*self.diagnostics, *self._shelf.found])

    def _file(self, path: Path, kind: str | None) -> list[Diagnostic]:
        kind = "rule" if self._shelf.rulebook.has_read(absolute(path)) else kind
        if kind is None:
            self.passed_over += 1
            return []
        self.checked[kind] += 1
        try:
            return self._checks[kind](find_workflow(path), self._shelf)
        except InvalidWorkflow as problem:
            return problem.diagnostics

    def _workflow(self, path: Path, shelf: Shelf) -> list[Diagnostic]:
        admitted = admit_source(path, shelf, self._rule_paths)
        self._children.update(member.path for member in admitted.workflow.family()[1:])
        if guards := guards_of(admitted.workflow):
            self.guards[shown_path(path)] = guards
        return admitted.warnings


def yaml_files(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(absolute(top)):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in NOT_SEARCHED)
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".yaml", ".yml")))


def _kind_of(path: Path, named: bool) -> str | None:
    if path.name == CONFIG_NAME:
        return "config"
    if path.name.endswith(TEST_SUFFIXES):
        return "test"
    with suppress(OSError), path.open("rb") as file:
        # The signs are ASCII, so dropping all else finds them in any encoding, even a wrong one.
        text = file.read(SNIFFED_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
        for kind, signs in SIGNS.items():
            if re.search(signs, text, re.MULTILINE) and (kind or not named):
                return kind
        if absolute(path).parent.name == RULES_FOLDER and (named or re.search(r"^match\b", text, re.MULTILINE)):
            return "rule"
        return "workflow" if named or re.search(FAINT_WORKFLOW_SIGNS, text, re.MULTILINE) else None
    return "workflow"


def _config(path: Path, shelf: Shelf) -> list[Diagnostic]:
    shelf.rules_of([path.parent], (), paths_must_exist=False)
    return []


def _rule(path: Path, shelf: Shelf) -> list[Diagnostic]:
    list(shelf.rulebook.at(path, shelf.project_of(path.parent)))
    return []


def _patch(path: Path, shelf: Shelf) -> list[Diagnostic]:
    place = shelf.place_of(path, [])
    read_patch(place)
    return place.found
