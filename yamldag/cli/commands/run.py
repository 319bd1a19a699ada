import asyncio
import os
import sys
from pathlib import Path
from typing import Any

import click

from yamldag.cli.foreground import conduct
from yamldag.cli.inputs import gather_inputs
from yamldag.cli.options import executor_option, file_argument, model_option, patch_option, quiet_option, rules_option
from yamldag.cli.problems import show_diagnostics
from yamldag.cli.terminal import print_json
from yamldag.core.errors import Refused
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options, set_up
from yamldag.service.loading import admit_source, toolbox
from yamldag.workflow.loader import Admitted
from yamldag.workflow.shelf import Shelf


@click.command("run")
@file_argument
@click.option("-i", "--input", "pairs", multiple=True, metavar="NAME=VALUE", help="Give an input. May be repeated.")
@click.option(
    "--inputs", "inputs_file", type=click.Path(path_type=Path), metavar="FILE", help="Inputs as YAML or JSON."
)
@click.option("-j", "--concurrency", type=click.IntRange(min=1), metavar="N", help="Calls in flight at once.")
@click.option("--json", "as_json", is_flag=True, help="Print the report in place of the outputs.")
@quiet_option
@click.option("--dry-run", is_flag=True, help="Show the plan and call no tool.")
@click.option("--only", multiple=True, metavar="ID", help="Run just this node and what it needs. May be repeated.")
@click.option("--no-journal", is_flag=True, help="Keep no record, so that the run can't be resumed.")
@rules_option
@patch_option
@click.option("--ask", metavar="TEXT", help="Have a model change the workflow for this run first.")
@model_option
@executor_option
def command(
    file: str,
    pairs: tuple[str, ...],
    inputs_file: Path | None,
    concurrency: int | None,
    as_json: bool,
    quiet: bool,
    dry_run: bool,
    only: tuple[str, ...],
    no_journal: bool,
    rule_paths: tuple[Path, ...],
    patches: tuple[Path, ...],
    ask: str | None,
    model: str | None,
    executor: str | None,
) -> int:
    """Run a workflow and print its outputs."""
    admitted = admit_source(file, Shelf(toolbox()), rule_paths, patches)
    show_diagnostics(admitted.warnings, sys.stderr)
    options = Options(gather_inputs(admitted.workflow, pairs, inputs_file), concurrency, only, journal=not no_journal)
    options.ask, options.model, options.executor = ask, model, executor
    if dry_run:
        return _show_plan(admitted, options, as_json)
    return conduct(Session(admitted, options), as_json, quiet)


def _show_plan(admitted: Admitted, options: Options, as_json: bool) -> int:
    from yamldag.report.drawing import as_text
    from yamldag.report.plan import Plan

    setup = set_up(admitted, options, "dry-run", need_secrets=False)
    before = admitted
    if options.ask is not None:
        from yamldag.planner.planning import propose

        admitted = asyncio.run(propose(admitted, options))
        setup = set_up(admitted, options, "dry-run", need_secrets=False)
    plan = Plan(admitted.workflow, setup.only)
    plan.concurrency = options.concurrency or plan.concurrency
    change = {} if options.ask is None else _show_change(before, admitted, as_json)
    if as_json:
        print_json(plan.to_dict() | change)
    else:
        sys.stdout.write(f"{as_text(plan)}\n")
    sys.stderr.write("dry run: no tool was called\n")
    return 0


def _show_change(before: Admitted, after: Admitted, as_json: bool) -> dict[str, Any]:
    """Saves the model's patch, since a second --ask may get another. Returns the keys that --json adds."""
    import hashlib
    import shlex

    from yamldag.cli.display.changes import proposal_text
    from yamldag.language.document.writing import dump
    from yamldag.record.folder import StateFolder
    from yamldag.report.difference import compare
    from yamldag.service.files import save
    from yamldag.service.rewriting import standalone_patch
    from yamldag.workflow.sources import shown_path

    if not as_json:
        sys.stdout.write(f"{proposal_text(before, after)}\n")
    patch = standalone_patch(before, after)
    text, saved_as = dump(patch), None
    try:
        folder = StateFolder(before.project.root, os.environ).make("patches")
        path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.yaml"
        save(path, text)
    except (OSError, Refused) as problem:
        sys.stderr.write(f"the patch was not saved: {problem}; use `yamldag patch -o FILE` to save one elsewhere\n")
    else:
        saved_as = shown_path(path)
        sys.stderr.write(f"to run this change, replace --ask and --dry-run with: --patch {shlex.quote(saved_as)}\n")
    changes = [each._asdict() for each in compare(before.workflow, after.workflow)]
    return {"changes": changes, "patch": patch, "patch_file": saved_as}
