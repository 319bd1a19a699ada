import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from yamldag.core.errors import Refused
from yamldag.core.shipped import shipped
from yamldag.service.schemas import FORMS, schema_text

LEFTOVERS = {".yamldag", "__pycache__", "out"}
IGNORED_BY_GIT = b"# Secrets, and what the examples write.\n.env\nout/\n"


@click.command("init")
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
def command(folder: Path) -> int:
    """Make a working project with example workflows. Overwrites nothing."""
    made, kept = 0, []
    for name, content in _files():
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(path):
                kept.append(path)
            else:
                path.write_bytes(content)
                made += 1
        except OSError as problem:
            raise Refused(f"{path} can't be written: {problem.strerror}; choose another folder") from None
    enter = "" if folder.resolve() == Path.cwd() else f"  cd {shlex.quote(str(folder))}\n"
    sys.stderr.write("".join(f"kept your {path}\n" for path in kept))
    sys.stdout.write(f"Made {made} files in {folder}. Next:\n{enter}  yamldag run daily_report.yaml\n")
    return 0


def _files() -> Iterator[tuple[Path, bytes]]:
    yield Path("yamldag.yaml"), Path(__file__).with_name("new_project.txt").read_bytes()
    yield Path(".gitignore"), IGNORED_BY_GIT
    for form in FORMS:
        yield Path("schemas", f"{form}.schema.json"), schema_text(form).encode()
    for kind in ("templates", "rules"):
        source = shipped(kind)
        for path in sorted(source.rglob("*")):
            name = path.relative_to(source)
            if path.is_file() and LEFTOVERS.isdisjoint(name.parts):
                yield Path(kind) / name, path.read_bytes()
