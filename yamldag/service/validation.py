"""Checking files and folders. Nothing here runs a node, imports the project's code or opens a connection."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from yamldag.core import limits
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, closest, in_reading_order
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document, read_text
from yamldag.language.schemas.schema import format_schema
from yamldag.report.plan import guards_of
from yamldag.service.loading import find_workflow, load_source, toolbox
from yamldag.workflow.model import Rule
from yamldag.workflow.patches import read_patch
from yamldag.workflow.project import CONFIG_NAME, RULES_FOLDER, ProjectCache, find_root
from yamldag.workflow.sources import YAML_SUFFIXES, absolute, shown_path

# Finding the YAML files under a folder, and telling yamldag's from other tools' and from data.
#
# Kinds are judged on the text, so that a file that is too broken to parse is still known for what it is.


TEST_SUFFIXES = (".test.yaml", ".test.yml")
NOT_SEARCHED = re.compile(
    r"node_modules|__pycache__|site-packages|\.(?:git|hg|svn|yamldag|venv|tox|nox|terraform|\w*cache)"
)
# What macOS and Emacs leave beside a file.
LITTER = ("._", ".#")
DATA_NAME = re.compile(r"(?:^|[._-])(?:inputs?|params|vars|values)[._-]")

# Each of these sets, at the top of a file, is another tool's.
FOREIGN_KEYS = (
    *({"apiVersion"}, {"services"}, {"on", "jobs"}, {"version", "tasks"}, {"openapi"}, {"Resources"}),
    *({"groups"}, {"rule_files"}, {"suite", "tests"}),
)
RULE_EFFECTS = {"check", "after", "deny", "set", "max_calls"}
KEY = r"""["']?([\w-]+)["']? *:"""
SCHEMA_COMMENT = re.compile(r"^# *yaml-language-server: *\$schema=(\S+)", re.MULTILINE)
OUR_SCHEMA_NAME = re.compile(r"(?:^(?!\w+://).*|yamldag.*)\b(workflow|rule|patch|test)\.schema\.json$")
OUR_SCHEMA_TITLE = re.compile(r'"title": *"yamldag (workflow|rule|patch|test)"')
CALL = r"""\b(?:run|tool)["']? *:"""
REFERENCE = r"\$<[^\W\d][\w-]*\.\w"
NODES_BY_ANOTHER_NAME = r"^(?:steps|tasks|jobs|finally): *\n +[\w-]+:\s+\{? *(?:run|tool):"


def yaml_files(top: Path, follow_links: bool = True) -> Iterator[Path]:
    """With each folder that can't be listed, since it may hide a workflow."""
    unlisted: list[OSError] = []
    seen = {os.path.realpath(each) for each in absolute(top).parents}
    for folder, folders, names in os.walk(absolute(top), onerror=unlisted.append, followlinks=follow_links):
        seen.add(os.path.realpath(folder))
        folders[:] = list(_not_yet_seen(folder, folders, seen))
        paths = (Path(folder, name) for name in sorted(names) if _is_yaml(name))
        yield from (path for path in paths if not path.is_fifo())
    yield from (Path(problem.filename) for problem in unlisted)


def _not_yet_seen(parent: str, names: list[str], seen: set[str]) -> Iterator[str]:
    for name in sorted(names, key=lambda name: (os.path.islink(os.path.join(parent, name)), name)):
        real = os.path.realpath(os.path.join(parent, name))
        if real not in seen and not NOT_SEARCHED.fullmatch(name):
            seen.add(real)
            yield name


def _is_yaml(name: str) -> bool:
    return name.lower().endswith(YAML_SUFFIXES) and not name.startswith(LITTER)


def kind_of_file(path: Path, named: bool = False, text: str | None = None) -> str | None:
    """`workflow`, `rule`, `patch`, `config` or `test`; None for any other file, unless it was `named` by a person.

    With `text`, the kind that the file would have if it held that.
    """
    if path.name == CONFIG_NAME:
        return "config"
    file = _Signs(path, text)
    if path.name.endswith(TEST_SUFFIXES):
        return "test" if named or file.is_test() else None
    by_place = "rule" if path.parent.name == RULES_FOLDER else "workflow"
    return file.kind() or (by_place if named or file.text is None else None)


class _Signs:
    def __init__(self, path: Path, text: str | None) -> None:
        self.path = path
        self.text = _ascii_in(path) if text is None else text
        self.keys = _top_keys(self.text or "")

    def kind(self) -> str | None:
        if "nodes" in self.keys and self._has(CALL):
            return "workflow"
        if self._declared or self._is_foreign():
            return self._declared
        if "ops" in self.keys and self._has(r"""\bop["']?:"""):
            return "patch"
        if "nodes" not in self.keys and self._is_rule():
            return "rule"
        return "workflow" if self._is_workflow() else None

    def is_test(self) -> bool:
        if self._declared or self.text is None or self._has(r"""^ *["']?workflow["']? *: *\S+\.ya?ml\b"""):
            return True
        if self._is_foreign():
            return False
        beside = (self.path.with_suffix("").with_suffix(suffix) for suffix in YAML_SUFFIXES)
        return (
            {"workflow", "cases"} <= self.keys
            or ("cases" in self.keys and self._has(r"^ +mocks:"))
            or self._is_at_home_in("templates")
            or any(path.is_file() and kind_of_file(path) == "workflow" for path in beside)
        )

    def _is_rule(self) -> bool:
        if self._has(r"\$<target\.") or ("match" in self.keys and self.keys & RULE_EFFECTS):
            return True
        if RULES_FOLDER not in self.path.parent.parts:
            return False
        if "rules" not in self.keys and self._is_at_home_in(RULES_FOLDER):
            return True
        return bool(self.keys & {"match", *RULE_EFFECTS}) and len(self.keys - _keys_of("rule")) <= 1

    def _is_workflow(self) -> bool:
        if self._has(REFERENCE) or self._has(NODES_BY_ANOTHER_NAME):
            return True
        if self._has(CALL) and (closest("nodes", self.keys) or (self._has(r"\btool:") and self._has(r"\bargs:"))):
            return True
        if DATA_NAME.search(self.path.name):
            return False
        return "nodes" in self.keys or (self._is_at_home_in("templates") and not self._is_data())

    def _is_data(self) -> bool:
        """Whether it reads as a list or a mapping, with nothing of a workflow in it."""
        try:
            value = parse_document(read_text(self.path), "", []).value
        except InvalidWorkflow:
            return False
        if not isinstance(value, dict | list) or not value or self._has(CALL):
            return False
        if isinstance(value, list):
            return True
        sections = {key for key, held in value.items() if held is None or isinstance(held, dict | list)}
        has_section = sections & {"inputs", "outputs", "steps", "jobs", "tasks", "stages"} or closest("nodes", sections)
        return not (has_section or value.keys() <= _keys_of("workflow"))

    def _is_foreign(self) -> bool:
        return any(keys <= self.keys for keys in FOREIGN_KEYS) or self._has(r"^# *yaml-language-server:.*=\w+://")

    def _is_at_home_in(self, name: str) -> bool:
        """Whether it is under that folder of a project's root. A Helm chart has a `templates/` too."""
        roots = (folder.parent for folder in self.path.parents if folder.name == name)
        return any(find_root(root) == root and not (root / "Chart.yaml").exists() for root in roots)

    @cached_property
    def _declared(self) -> str | None:
        """The kind that its comment for editors gives it: by the schema's title, or failing that by its name."""
        comment = SCHEMA_COMMENT.search(self.text or "")
        if not comment:
            return None
        schema = _ascii_in(self.path.parent / comment[1])
        found = OUR_SCHEMA_NAME.search(comment[1]) if schema is None else OUR_SCHEMA_TITLE.search(schema)
        return found[1] if found else None

    def _has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text or "", re.MULTILINE))


def _ascii_in(path: Path) -> str | None:
    """The signs are ASCII, so dropping all else finds them in any encoding, even a wrong one."""
    if not os.path.isfile(path):  # A pipe can be read only once.
        return None
    try:
        with path.open("rb") as file:
            data = file.read(min(path.stat().st_size, limits.FILE_BYTES))
    except OSError:
        return None
    return data.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode("ascii", "ignore")


def _top_keys(text: str) -> set[str]:
    """Those at the margin or indented like the first; in JSON or flow style, all of them."""
    first = re.search(r"^([ \t]*+)(?!#|---|%)(\S)", text, re.MULTILINE)
    if not first:
        return set()
    start = r"[{,]\s*+" if first[2] == "{" else rf"^(?:{first[1]})?"
    return set(re.findall(start + KEY, text, re.MULTILINE))


def _keys_of(form: str) -> set[str]:
    schema = format_schema(form).schema
    return set() if isinstance(schema, bool) else set(schema["properties"])


Check = Callable[[Path, ProjectCache], list[Diagnostic]]


class _Checked(NamedTuple):
    found: list[Diagnostic]
    # The workflows that were checked as a part of this one.
    children: set[Path]


class _WatchedProjectCache(ProjectCache):
    """Notes the files that it opens, which shows a workflow's children even when it is refused."""

    def __init__(self) -> None:
        super().__init__(toolbox())
        self.opened: set[Path] = set()

    def place_of(self, path: Path, found: list[Diagnostic]) -> Place:
        if path.name != CONFIG_NAME:
            self.opened.add(path)
        return super().place_of(path, found)


class Validation:
    def __init__(self, rule_paths: Sequence[Path], more_checks: Mapping[str, Check]) -> None:
        """`more_checks` are for the kinds of file that packages above this one read."""
        self._projects = _WatchedProjectCache()
        self._rule_paths = rule_paths
        self._checks = {"workflow": self._workflow, "config": _config, "rule": _rule, "patch": _patch, **more_checks}
        self.diagnostics: list[Diagnostic] = []
        # How many files of each kind.
        self.checked: Counter[str] = Counter()
        self.passed_over = 0
        # File to node to the rules that guard it.
        self.guards: dict[str, dict[str, list[str]]] = {}
        # Each rule in force for a checked workflow, and whether it guards a node of any.
        self._rules: dict[Rule, bool] = {}

    @property
    def unused_rules(self) -> list[Rule]:
        """The rules that guard nothing. Empty after an error, since a refused workflow's guards are unknown."""
        if any(each.severity == "error" for each in self.diagnostics):
            return []
        return [rule for rule, is_used in self._rules.items() if not is_used]

    def check(self, paths: Sequence[Path]) -> None:
        kinds = {file: kind_of_file(file) for path in paths if path.is_dir() for file in yaml_files(path)}
        kinds |= {file: kind_of_file(file, named=True) for file in self._named(paths)}
        for path, kind in kinds.items():
            if kind in ("workflow", "config"):
                self._read_rules_of(path.parent)
        kinds |= {path: "rule" for path in kinds if self._projects.rulebook.has_read(path)}
        reached = self._check_workflows([path for path, kind in kinds.items() if kind == "workflow"])
        for path, kind in kinds.items():
            if path in reached:
                self.checked["workflow"] += 1
            elif kind:
                self.checked[kind] += 1
                self.diagnostics += self._file(path, kind).found
            else:
                self.passed_over += 1
        self.diagnostics = in_reading_order([*self.diagnostics, *self._projects.found])

    def _named(self, paths: Sequence[Path]) -> Iterable[Path]:
        for path in paths:
            try:
                if not path.is_dir():
                    yield find_workflow(path)
            except InvalidWorkflow as problem:
                self.diagnostics += problem.diagnostics

    def _read_rules_of(self, folder: Path) -> None:
        """A file that is in force as a rule is one, whatever it holds."""
        with suppress(InvalidWorkflow):  # The file's own check meets the same problem, and reports it.
            self._projects.rules_of([folder], tuple(map(absolute, self._rule_paths)), paths_must_exist=False)

    def _check_workflows(self, paths: Sequence[Path]) -> set[Path]:
        """Gives them and their children. A child is judged under its callers, whose tools and rules it may need."""
        results = {path: self._file(path, "workflow") for path in paths}
        called = {child for result in results.values() for child in result.children}
        reached: set[Path] = set()
        for path in sorted(paths, key=called.__contains__):
            if path not in reached:
                self.diagnostics += results[path].found
                reached |= {path, *results[path].children}
        return reached

    def _file(self, path: Path, kind: str) -> _Checked:
        self._projects.opened = set()
        try:
            found = self._checks[kind](path, self._projects)
        except InvalidWorkflow as problem:
            found = problem.diagnostics
        return _Checked(found, self._projects.opened - {path})

    def _workflow(self, path: Path, projects: ProjectCache) -> list[Diagnostic]:
        projects.sources.read(path)  # Says why a file or a folder that the search came upon can't be read.
        loaded = load_source(path, projects, self._rule_paths)
        if guards := guards_of(loaded.workflow):
            self.guards[shown_path(path)] = guards
        for workflow in loaded.workflow.with_descendants():
            for rule in projects.rules_of([workflow.folder], loaded.request.rule_paths, paths_must_exist=False):
                self._rules.setdefault(rule, False)
            calls = [call for node in workflow.nodes.values() for call in node.calls()]
            self._rules |= {guard.rule: True for call in calls for guard in call.guards}
        return loaded.warnings


def workflow_files(top: Path) -> list[Path]:
    return [path for path in yaml_files(top) if kind_of_file(path) == "workflow"]


def _config(path: Path, projects: ProjectCache) -> list[Diagnostic]:
    projects.rules_of([path.parent], (), paths_must_exist=False)
    return []


def _rule(path: Path, projects: ProjectCache) -> list[Diagnostic]:
    list(projects.rulebook.at(path, projects.project_of(path.parent)))
    return []


def _patch(path: Path, projects: ProjectCache) -> list[Diagnostic]:
    place = projects.place_of(path, [])
    read_patch(place)
    return place.found
