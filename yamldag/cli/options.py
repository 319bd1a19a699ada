"""Options that several commands share."""

from pathlib import Path

import click

from yamldag.cli.completing import run_ids, yaml_names

file_argument = click.argument("file", type=click.Path(), shell_complete=yaml_names)
paths_argument = click.argument(
    "paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path), shell_complete=yaml_names
)
run_argument = click.argument("run", shell_complete=run_ids)
rules_option = click.option(
    "--rules",
    "rule_paths",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="More rules, from a file or a folder. May be repeated.",
)
quiet_option = click.option(
    "-q", "--quiet", is_flag=True, help="Show no progress, and no summary of a run that succeeds."
)
model_option = click.option(
    "--model", metavar="MODEL", help="openai:NAME or anthropic:NAME, in place of every other choice of a model."
)
patch_option = click.option(
    "--patch",
    "patches",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Apply a patch first. The rules hold for its nodes too.",
)
executor_option = click.option(
    "--executor",
    metavar="URL",
    help="Send calls to the Dask scheduler at tcp://HOST:PORT or tls://HOST:PORT; or local.",
)
