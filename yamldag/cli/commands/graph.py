import sys

import click

from yamldag.api.loading import admit_source, toolbox
from yamldag.cli.display.problems import show_diagnostics
from yamldag.cli.display.terminal import print_json
from yamldag.report.drawing import as_dot, as_mermaid, as_text
from yamldag.report.plan import Plan

DRAWINGS = {"text": as_text, "dot": as_dot, "mermaid": as_mermaid}


@click.command("graph")
@click.argument("file", type=click.Path())
@click.option("--format", "form", type=click.Choice([*DRAWINGS, "json"]), default="text", show_default=True)
def command(file: str, form: str) -> int:
    """Show a workflow's graph: its waves, critical path, work and span."""
    admitted = admit_source(file, toolbox())
    show_diagnostics(admitted.warnings, sys.stderr)
    plan = Plan(admitted.workflow)
    if form == "json":
        print_json(plan.to_dict())
    else:
        sys.stdout.write(f"{DRAWINGS[form](plan)}\n")
    return 0
