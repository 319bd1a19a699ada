import sys
import textwrap
from pathlib import Path

import click

from yamldag.cli.options import paths_argument
from yamldag.cli.terminal import Paint, printable
from yamldag.core.errors import Refused
from yamldag.testing import Suite, Verdict, junit_xml, load_suites, run_case


@click.command("test")
@paths_argument
@click.option("--junit", metavar="F", type=click.Path(path_type=Path), help="Also write the results as JUnit XML.")
def test_command(paths: tuple[Path, ...], junit: Path | None) -> int:
    """Run *.test.yaml files on mocks and virtual time."""
    verdicts = {suite.name: _run_suite(suite) for suite in load_suites(paths or [Path()])}
    failed = [bool(verdict.failures) for each in verdicts.values() for verdict in each]
    sys.stdout.write(f"\n{failed.count(False)} passed, {failed.count(True)} failed\n")
    if junit:
        _write_junit(junit, junit_xml(verdicts))
    return int(any(failed))


def _run_suite(suite: Suite) -> list[Verdict]:
    paint, verdicts = Paint(sys.stdout), []
    sys.stdout.write(f"{paint(printable(suite.name), bold=True)}\n")
    for case in suite.cases:
        verdicts.append(run_case(suite.loaded, case))
        sys.stdout.write(_render(verdicts[-1], suite, paint))
        sys.stdout.flush()
    return verdicts


def _render(verdict: Verdict, suite: Suite, paint: Paint) -> str:
    name = printable(verdict.case.name)
    if not verdict.failures:
        return f"  {paint.state('success', name)}\n"
    place = paint(printable(f"({suite.name}:{verdict.case.place.line})"), dim=True)
    return f"  {paint.state('failed', name)} {place}\n{textwrap.indent(printable(verdict.account), ' ' * 6)}\n"


def _write_junit(path: Path, xml: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(xml)
    except OSError as problem:
        raise Refused(f"--junit: {path} can't be written: {problem.strerror}; choose another file") from None
