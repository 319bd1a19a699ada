import sys

import click

from yamldag.cli.terminal import print_json
from yamldag.report.difference import compare
from yamldag.report.difference_text import as_markdown, as_text
from yamldag.service.loading import toolbox
from yamldag.service.revisions import admit_revision

RENDERINGS = {"text": as_text, "markdown": as_markdown}


@click.command("diff")
@click.argument("old")
@click.argument("new")
@click.option("--format", "form", type=click.Choice([*RENDERINGS, "json"]), default="text", show_default=True)
def command(old: str, new: str, form: str) -> int:
    """Show what differs in meaning between two workflows. Either may be GITREF:path, as in main:report.yaml."""
    tools = toolbox()
    changes = compare(admit_revision(old, tools).workflow, admit_revision(new, tools).workflow)
    if form == "json":
        print_json([change._asdict() for change in changes])
    else:
        sys.stdout.write(f"{RENDERINGS[form](changes)}\n")
    return 0
