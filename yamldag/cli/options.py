"""Options that several commands share."""

from pathlib import Path

import click

rules_option = click.option(
    "--rules",
    "rule_paths",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="More rules, from a file or a folder. May be repeated.",
)
patch_option = click.option(
    "--patch",
    "patches",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Apply a patch first. The rules hold for its nodes too.",
)
