import asyncio
import sys
from pathlib import Path

import click

from yamldag.cli.display.changes import proposal_text
from yamldag.cli.options import file_argument, model_option, rules_option
from yamldag.core.errors import Refused
from yamldag.language.document.writing import dump
from yamldag.planner.planning import propose
from yamldag.runtime.setup import Options
from yamldag.service.files import check_target, rewrite, save
from yamldag.service.loading import admit_source, toolbox
from yamldag.service.rewriting import patched_text, standalone_patch
from yamldag.workflow.shelf import Shelf
from yamldag.workflow.sources import shown_path


@click.command("patch")
@file_argument
@click.argument("text")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Save the patch, for --patch.")
@click.option("--write", is_flag=True, help="Edit the workflow's file, and keep its comments and layout.")
@model_option
@rules_option
def command(
    file: str, text: str, output: Path | None, write: bool, model: str | None, rule_paths: tuple[Path, ...]
) -> int:
    """Ask a model to change a workflow, and show the change. Nothing runs."""
    before = admit_source(file, Shelf(toolbox()), rule_paths)
    if output:
        check_target(output, may_exist=True)
        if output.resolve() in {path.resolve() for path in before.shelf.sources.texts}:
            raise Refused(f"-o would overwrite {output}, which the workflow is made from; to edit it, use --write")
    after = asyncio.run(propose(before, Options(ask=text, model=model)))
    sys.stdout.write(proposal_text(before, after))
    if output:
        save(output, dump(standalone_patch(before, after)))
        sys.stderr.write(f"saved the patch as {output}\n")
    if write and (path := before.request.path) and after.patches[-1]["ops"]:
        rewrite(path, before.shelf.sources.read(path), patched_text(before, after))
        sys.stderr.write(f"edited {shown_path(path)}\n")
    return 0
