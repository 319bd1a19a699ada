"""Where rules come from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_documents
from yamldag.workflow.fields import names_in
from yamldag.workflow.project import Project
from yamldag.workflow.rules import Rule, read_rule
from yamldag.workflow.scope import Surroundings
from yamldag.workflow.sources import Sources, absolute, shown_path

RULES_FOLDER = "rules"


class Rulebook:
    """The rules as one set of sources has them: the disk's, or those stored with a run. Each file is read once."""

    def __init__(self, sources: Sources, found: list[Diagnostic]) -> None:
        self._sources = sources
        self._found = found
        self._by_file: dict[Path, list[Rule]] = {}

    def for_folder(self, folder: Path, project: Project) -> Iterator[Rule]:
        if project.place and "rules" in project.settings:
            for name, place in names_in(project.settings, "rules", project.place):
                path = absolute(project.root / name)
                if self._sources.yaml_files(path) is None:
                    place.error("missing-file", f"there are no rules at {shown_path(path)}", "mend the path")
                yield from self.at(path, project)
        else:
            upward = [each for each in (folder, *folder.parents) if each.is_relative_to(project.root)]
            for each in upward or [project.root]:
                if self._sources.yaml_files(each / RULES_FOLDER) != [each / RULES_FOLDER]:
                    yield from self.at(each / RULES_FOLDER, project)

    def given(self, paths: Iterable[Path], project: Project, must_exist: bool) -> Iterator[Rule]:
        for path in paths:
            if must_exist and self._sources.yaml_files(path) is None:
                message, hint = "there are no rules at this path", "mend --rules or YAMLDAG_RULES"
                self._found.append(Diagnostic(shown_path(path), 1, 1, "error", "missing-file", message, hint))
            yield from self.at(path, project)

    def has_read(self, file: Path) -> bool:
        return file in self._by_file

    def at(self, path: Path, project: Project) -> Iterator[Rule]:
        for file in self._sources.yaml_files(path) or ():
            if file not in self._by_file:
                self._by_file[file] = self._read(file, project)
            yield from self._by_file[file]

    def _read(self, file: Path, project: Project) -> list[Rule]:
        try:
            documents = parse_documents(self._sources.read(file), shown_path(file), self._found)
        except InvalidWorkflow as problem:
            self._found.extend(problem.diagnostics)
            return []
        around = Surroundings(file.parent, self._sources, _refuse_child)
        rules = (read_rule(Place(each, (), self._found), file, project.inheritance, around) for each in documents)
        return [rule for rule in rules if rule]


def _refuse_child(path: Path, place: Place) -> None:
    hint = "checks are exempt from the rules, so a whole workflow of calls would be; call one tool"
    place.error("key-not-allowed", "a rule's check can't be a workflow", hint)


def distinct(rules: Iterable[Rule]) -> list[Rule]:
    """The rules of one book, each once. The same file may be reached by several paths."""
    by_id: dict[str, Rule] = {}
    for rule in rules:
        first = by_id.setdefault(rule.id, rule)
        if first is not rule and (first.path == rule.path or first.path.resolve() != rule.path.resolve()):
            message = f"the rule id '{rule.id}' is already used at {first.place.document.name}:{first.place.line}"
            (rule.place / "id").error("duplicate-id", message, "give each rule an id of its own")
    return list(by_id.values())


def together(books: Sequence[Sequence[Rule]]) -> tuple[Rule, ...]:
    """The rules in force now, then those stored with a run that differ from them."""
    joined: dict[tuple[str, str], Rule] = {}
    for book in books:
        for rule in book:
            if (rule.id, rule.meaning) not in joined:
                versions = sum(rule_id == rule.id for rule_id, _ in joined) if book is not books[0] else 0
                joined[rule.id, rule.meaning] = (
                    replace(rule, label=rule.id + ".stored" * versions) if versions else rule
                )
    return tuple(joined.values())
