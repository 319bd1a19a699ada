import asyncio
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from yamldag.cli.foreground import conduct
from yamldag.cli.options import model_option, rules_option
from yamldag.core.errors import Refused
from yamldag.language.document.writing import dump
from yamldag.planner.planning import propose
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options
from yamldag.service.files import check_target, create
from yamldag.service.loading import toolbox
from yamldag.service.plans import allowed_tools, empty_plan, require_tools
from yamldag.service.rewriting import written_nodes
from yamldag.workflow.loader import Admitted
from yamldag.workflow.shelf import Shelf

WHEN_RUN = {"replan": 2, "answer": "Answer the goal from the results, and say what was not done."}


@click.command("plan")
@click.argument("goal")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Save it as a new file.")
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Allow a tool with side effects. May be repeated.")
@click.option("--run", is_flag=True, help="Run it, with up to two replans, and end with an answer.")
@click.option("--json", "as_json", is_flag=True, help="With --run, print the report in place of the answer.")
@model_option
@rules_option
def command(
    goal: str,
    output: Path | None,
    tools: tuple[str, ...],
    run: bool,
    as_json: bool,
    model: str | None,
    rule_paths: tuple[Path, ...],
) -> int:
    """Ask a model for a new workflow that reaches a goal with the project's tools."""
    if as_json and not run:
        raise Refused("--json prints a run's report; add --run, or leave it out")
    if output:
        check_target(output, may_exist=False)
    admit_empty = partial(empty_plan, Path.cwd(), Shelf(toolbox()), rule_paths)
    planner = _allowing(admit_empty(), tools) if tools else {}
    empty = admit_empty(description=goal, planner=planner | (WHEN_RUN if run else {}))

    async def keep_before_run(_: Admitted, planned: Admitted) -> bool:
        text = _file_text(goal, planner, planned)
        if output:
            _save(output, text)
        return True

    if run:
        return conduct(Session(empty, Options(ask=goal, model=model, confirm=keep_before_run)), as_json)
    text = _file_text(goal, planner, asyncio.run(propose(empty, Options(ask=goal, model=model))))
    if output:
        _save(output, text)
    else:
        sys.stdout.write(text)
    return 0


def _allowing(empty: Admitted, named: tuple[str, ...]) -> dict[str, Any]:
    require_tools(empty, named)
    return {"tools": allowed_tools(empty, named)}


def _file_text(goal: str, planner: dict[str, Any], planned: Admitted) -> str:
    if not (nodes := written_nodes(planned.workflow)):
        raise Refused("the model planned no node for this goal; say more, or allow a tool with --tool")
    return dump({"description": goal, **({"planner": planner} if planner else {}), "nodes": nodes})


def _save(output: Path, text: str) -> None:
    create(output, text)
    sys.stderr.write(f"saved the workflow as {output}\n")
