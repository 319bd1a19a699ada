import sys
from collections.abc import Sequence
from typing import Any

import click

from yamldag.cli.foreground import conduct
from yamldag.cli.options import executor_option, model_option, quiet_option, run_argument
from yamldag.cli.problems import show_diagnostics
from yamldag.core.errors import Refused
from yamldag.core.json_text import read_json
from yamldag.runtime.replay.options import ResumeOptions
from yamldag.runtime.replay.resumption import resume_session
from yamldag.runtime.setup import Options
from yamldag.service.history import stored_run
from yamldag.service.loading import toolbox
from yamldag.workflow.loader import Request
from yamldag.workflow.shelf import Shelf


@click.command("resume")
@run_argument
@click.option("--rerun", multiple=True, metavar="ID", help="Run this node again, even if it has acted or is in doubt.")
@click.option("--done", multiple=True, metavar="ID[=JSON]", help="This call in doubt took effect, with this output.")
@click.option("--keep", multiple=True, metavar="ID", help="What this node did stands, and it is not to run again.")
@click.option("--reload", is_flag=True, help="Take the edited file, and keep the results that it leaves good.")
@click.option("-j", "--concurrency", type=click.IntRange(min=1), metavar="N", help="Calls in flight at once.")
@click.option("--json", "as_json", is_flag=True, help="Print the report in place of the outputs.")
@quiet_option
@model_option
@executor_option
def command(
    run: str,
    rerun: tuple[str, ...],
    done: tuple[str, ...],
    keep: tuple[str, ...],
    reload: bool,
    concurrency: int | None,
    as_json: bool,
    quiet: bool,
    model: str | None,
    executor: str | None,
) -> int:
    """Go on with a run that crashed, failed, was canceled or is waiting."""
    word = ResumeOptions(rerun, _outputs(done), keep)
    with stored_run(run) as (reader, row):
        session = resume_session(
            reader,
            row,
            toolbox(),
            Options(concurrency=concurrency, model=model, executor=executor),
            word,
            _reread if reload else None,
        )
    show_diagnostics(session.admitted.warnings if reload else (), sys.stderr)
    return conduct(session, as_json, quiet)


def _reread(request: Request) -> tuple[Request, Shelf]:
    if not request.path:
        raise Refused("this run came from a mapping in a program, so there is no file to reload")
    return request, Shelf(toolbox())


def _outputs(settlements: Sequence[str]) -> dict[str, Any]:
    outputs = {}
    for settlement in settlements:
        node, equals, text = settlement.partition("=")
        try:
            outputs[node] = read_json(text) if equals else None
        except ValueError as problem:
            raise Refused(
                f"--done {node}: {problem}; text takes JSON's quotes, as in --done '{node}=\"text\"'"
            ) from None
    return outputs
