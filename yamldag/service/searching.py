"""Finding the YAML files under a folder, and telling yamldag's from other tools' and from data.

Kinds are judged on the text, so that a file that is too broken to parse is still known for what it is.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from yamldag.core import limits
from yamldag.core.diagnostics import InvalidWorkflow, closest
from yamldag.language.document.reader import parse_document, read_text
from yamldag.language.schemas.schema import format_shape
from yamldag.workflow.project import CONFIG_NAME, find_root
from yamldag.workflow.rulebook import RULES_FOLDER
from yamldag.workflow.sources import YAML_SUFFIXES, absolute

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
    schema = format_shape(form).schema
    return set() if isinstance(schema, bool) else set(schema["properties"])
