"""Golden pairs: input files, a command and its exact output. Run this file to regenerate them and docs/diagnostics.md.

In a file of cases, `== NAME: TEXT` starts a case and `-- PATH` one of its files. Each `$ ` line after those is a
command, and the rest is what the last command prints.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from yamldag.cli.commands.check import validate_command as validate

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "diagnostics.md"
CASES = ROOT / "tests" / "workflow" / "checks" / "cases"
NEWCOMERS = CASES / "newcomers.txt"
# Each file of codes, with its heading on the page.
TOPICS = {
    "yaml.txt": "Files and YAML",
    "structure.txt": "Keys, nodes and tools",
    "references.txt": "References and expressions",
    "project.txt": "Rules, patches, tests and runs",
}
REGENERATE = "python tests/support/golden.py"
DEFAULT_COMMAND = "yamldag validate w.yaml"
INTRODUCTION = f"""\
# Diagnostics

Every diagnostic has a code, which stays the same when its wording changes. An error stops `validate` and `run` with
exit code 2. A warning stops only `validate --strict`.

A reference is an error only where it can't be read: its key is not in a closed schema, or its value is of a type that
has no such key. Nothing is reported under `| default(...)` or `is defined`.

This page is generated from `tests/workflow/checks/cases/` by `{REGENERATE}`.
"""


class Case(NamedTuple):
    name: str
    about: str
    files: dict[str, str]
    commands: list[str]
    output: str

    @property
    def session(self):
        return "".join(f"$ {command}\n" for command in self.commands) + self.output

    def __str__(self):
        files = "".join(f"-- {path}\n{text}" for path, text in self.files.items())
        return f"== {self.name}: {self.about}\n{files}{self.session}"


def read_cases(path):
    return [_case(text.rstrip("\n") + "\n") for text in re.split(r"(?m)^== ", path.read_text())[1:]]


def _case(text):
    heading, _, body = text.partition("\n")
    files, *session = re.split(r"(?m)^\$ (.+)\n", body)
    pieces = re.split(r"(?m)^-- (.+)\n", files)
    named = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    return Case(*heading.split(": ", 1), named, session[::2] or [DEFAULT_COMMAND], "".join(session[-1:]))


def play(case, folder):
    """The case with the output that it has now."""
    for name, text in case.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with contextlib.chdir(folder):
        outputs = [_execute(command) for command in case.commands]
    return case._replace(output=outputs[-1].replace(str(folder), "/srv/project"))


def _execute(command):
    """`validate` runs in this process, which keeps a hundred cases quick. Its tally, on standard error, is left out."""
    if command.startswith("yamldag validate"):
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
            validate.main(command.split()[2:], standalone_mode=False)
        return printed.getvalue()
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-c", command], env=environment, capture_output=True, text=True, timeout=60)
    return result.stdout + result.stderr


def page():
    sections = [INTRODUCTION]
    for name, heading in TOPICS.items():
        sections += [f"## {heading}\n", *map(_entry, sorted(read_cases(CASES / name)))]
    return "\n".join(sections)


def _entry(case):
    files = [f'```{_language(path)} title="{path}"\n{text}```\n' for path, text in case.files.items()]
    return "\n".join([f"### {case.name}\n", f"{case.about}\n", *files, f"```text\n{case.session}```\n"])


def _language(path):
    return {".yaml": "yaml", ".py": "python"}.get(Path(path).suffix, "text")


def regenerate():
    for path in sorted(CASES.glob("*.txt")):
        played = []
        for case in read_cases(path):
            with tempfile.TemporaryDirectory() as folder:
                played.append(play(case, Path(folder).resolve()))
        path.write_text("\n".join(map(str, played)))
    PAGE.write_text(page())


if __name__ == "__main__":
    regenerate()
