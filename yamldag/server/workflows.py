"""The project's workflows, kept up to date with its files."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, suggest
from yamldag.core.errors import Refused
from yamldag.language.document.document import Place
from yamldag.service.loading import kind_of_file, load_each, load_source, toolbox, yaml_files
from yamldag.workflow.loader import LoadedWorkflow
from yamldag.workflow.project import ProjectCache, find_root

# In a project so large that looking for changes takes this many seconds, it gets a tenth of the time at most.
SLOW_LOOK, REST_FACTOR = 0.1, 10
# What a broken workflow lacks may be no YAML file, so that nothing tells when it has come.
RETRY_BROKEN_SECONDS = 10

Stamps = dict[Path, tuple[int, ...] | None]


class NotFound(Refused):
    """The project has no such workflow, run or node."""


class WorkflowEntry(NamedTuple):
    path: Path
    # From the project's root; it names the workflow in addresses.
    file: str
    # None if it is broken.
    loaded: LoadedWorkflow | None
    diagnostics: Sequence[Diagnostic]

    @property
    def name(self) -> str:
        return self.loaded.workflow.name if self.loaded else self.path.stem

    @property
    def root(self) -> Path:
        return self.loaded.project.root if self.loaded else find_root(self.path.parent)

    @property
    def description(self) -> str:
        return str(self.loaded.workflow.source.get("description") or "").strip() if self.loaded else ""

    @property
    def errors(self) -> list[Diagnostic]:
        return [each for each in self.diagnostics if each.severity == "error"]


class Workflows:
    """Its methods read the disk, so they belong in a thread. `complain` is told of each new problem once."""

    def __init__(self, root: Path, log: Callable[[str], None]) -> None:
        self.root = root
        self._log = log
        self._lock = threading.Lock()
        self._outcomes: dict[Path, LoadedWorkflow | InvalidWorkflow] = {}
        self._entries: list[WorkflowEntry] = []
        # Of the project's YAML files, and of all else that its workflows were made from.
        self._yaml_stamps: Stamps = {}
        self._source_stamps: Stamps = {}
        self._next_look = self._next_retry = 0.0

    def current(self) -> list[WorkflowEntry]:
        with self._lock:
            if time.monotonic() >= self._next_look:
                self._look()
            return self._entries

    def find(self, name: str) -> WorkflowEntry:
        """By its file, else by its name."""
        entries = self.current()
        found = [each for each in entries if each.file == name] or [each for each in entries if each.name == name]
        if not found:
            names = (each.name for each in entries)
            raise NotFound(f"there is no workflow '{name}' in this project; {suggest(name, names, 'workflows')}")
        if len(found) > 1:
            raise Refused(f"several workflows are named '{name}'; give one of {', '.join(each.file for each in found)}")
        return found[0]

    def reload(self, path: Path) -> LoadedWorkflow:
        """For a run, which starts under the rules as they are on disk. Raises Refused."""
        if not self._is_inside(path):
            raise NotFound(f"{path.name} leads outside the project")
        return load_source(path, ProjectCache(toolbox()))

    def _is_inside(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.root))

    def _look(self) -> None:
        began = time.monotonic()
        found = yaml_files(self.root, follow_links=False)
        stamps = _stamps(path for path in found if not os.path.islink(path) or self._is_inside(path))
        has_changed = stamps != self._yaml_stamps or _stamps(self._source_stamps) != self._source_stamps
        took = time.monotonic() - began
        self._next_look = began + took * REST_FACTOR if took > SLOW_LOOK else 0.0
        if has_changed:
            self._yaml_stamps, self._outcomes = stamps, {}
            self._read([path for path in stamps if kind_of_file(path) == "workflow"])
        elif began >= self._next_retry:
            self._read([path for path, outcome in self._outcomes.items() if isinstance(outcome, InvalidWorkflow)])

    def _read(self, paths: Sequence[Path]) -> None:
        self._outcomes |= load_each(paths, self.root)
        self._next_retry = time.monotonic() + RETRY_BROKEN_SECONDS
        valid = [each for each in self._outcomes.values() if isinstance(each, LoadedWorkflow)]
        sources = {each.projects.sources for each in valid}
        self._source_stamps = _stamps(path for each in sources for path in (*each.texts, *each.listings))
        # A child may need its caller's tools or rules, and is not broken for that.
        children = {child.path for each in valid for child in each.workflow.with_descendants()[1:]}
        entries = [self._entry(path, outcome) for path, outcome in self._outcomes.items()]
        self._publish(_with_clashes([each for each in entries if each.loaded or each.path not in children]))

    def _entry(self, path: Path, outcome: LoadedWorkflow | InvalidWorkflow) -> WorkflowEntry:
        file = path.relative_to(self.root).as_posix()
        if isinstance(outcome, InvalidWorkflow):
            return WorkflowEntry(path, file, None, outcome.diagnostics)
        return WorkflowEntry(path, file, outcome, outcome.warnings)

    def _publish(self, entries: list[WorkflowEntry]) -> None:
        known = {error for entry in self._entries for error in entry.errors}
        for error in dict.fromkeys(error for entry in entries for error in entry.errors if error not in known):
            self._log(str(error))
        self._entries = sorted(entries, key=lambda entry: (entry.name.casefold(), entry.file))


def _stamps(paths: Iterable[Path]) -> Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size, facts.st_ino


def _with_clashes(entries: list[WorkflowEntry]) -> list[WorkflowEntry]:
    """Scheduled times are recorded by name, so one file alone can have each: first the file that is called after it."""
    holders: dict[str, WorkflowEntry] = {}
    checked = []
    for entry in sorted(entries, key=lambda entry: (entry.path.stem != entry.name, entry.file)):
        workflow = entry.loaded.workflow if entry.loaded else None
        if workflow and workflow.schedule and "name" in workflow.source:
            holder = holders.setdefault(workflow.identity, entry)
            if holder is not entry:
                found = list(entry.diagnostics)
                message = f"{holder.file} is scheduled under the name '{workflow.name}' too, so this schedule is off"
                Place(workflow.place.document, ("name",), found).error("duplicate-name", message, "rename one of them")
                entry = entry._replace(diagnostics=found)
        checked.append(entry)
    return checked
