"""What the shell offers for a command's arguments. Every command imports this, so the rest waits for a Tab."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

OFFERED_RUNS = 200


def yaml_names(ctx: click.Context, param: click.Parameter, typed: str) -> "list[CompletionItem]":
    """The YAML files here and in the project's `templates/`; failing those, whatever the shell finds."""
    import glob

    from click.shell_completion import CompletionItem

    from yamldag.service.searching import TEST_SUFFIXES
    from yamldag.workflow.project import find_root
    from yamldag.workflow.sources import YAML_SUFFIXES

    folders = (Path.cwd(), find_root(Path.cwd()) / "templates")
    found = {name for folder in folders for name in glob.glob(f"{glob.escape(typed)}*", root_dir=folder)}
    names = sorted(name for name in found if name.endswith(YAML_SUFFIXES))
    if param.name == "file":
        names = [name for name in names if not name.endswith(TEST_SUFFIXES) and name != "yamldag.yaml"]
    # Only the shell's own completion goes on into a folder, and quotes a name.
    is_the_shells = (typed and any(map(os.path.isdir, found))) or not all(map(_needs_no_quotes, names))
    if is_the_shells or not names:
        return [CompletionItem(typed, type="file")]
    return [CompletionItem(name) for name in names]


def _needs_no_quotes(name: str) -> bool:
    return all(character.isalnum() or character in "._-/+@" for character in name)


def run_ids(ctx: click.Context, param: click.Parameter, typed: str) -> "list[CompletionItem]":
    from click.shell_completion import CompletionItem

    from yamldag.core.errors import Refused
    from yamldag.record.reader import Reader
    from yamldag.service.history import state_at

    try:
        with Reader(state_at(Path.cwd())) as reader:
            runs = {"last": "the newest run", **{run.id: run.status for run in reader.runs(OFFERED_RUNS)}}
    except Refused:
        return []
    return [CompletionItem(name, help=about) for name, about in runs.items() if name.startswith(typed)]
