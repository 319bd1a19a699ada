import sys
from pathlib import Path

import click

from yamldag.cli.options import paths_argument, rules_option
from yamldag.cli.problems import github_commands, sarif_log, show_diagnostics
from yamldag.cli.terminal import print_json
from yamldag.core.diagnostics import Diagnostic, counted
from yamldag.report.plan import guard_lines
from yamldag.service.validation import Validation
from yamldag.workflow.project import ProjectCache

FORMATS = ("text", "json", "github", "sarif")


@click.command("validate")
@paths_argument
@click.option("--format", "form", type=click.Choice(FORMATS), default="text", show_default=True)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@rules_option
def validate_command(paths: tuple[Path, ...], form: str, strict: bool, rule_paths: tuple[Path, ...]) -> int:
    """Check files, or all in a folder, without running anything."""
    findings = Validation(rule_paths, {"test": _check_test})
    findings.check(paths or [Path()])
    _show(findings, form)
    sys.stdout.flush()
    sys.stderr.write(f"{_tally(findings)}\n")
    failed = any(strict or each.severity == "error" for each in findings.diagnostics)
    return 2 if failed or not findings.checked else 0


def _show(findings: Validation, form: str) -> None:
    if form == "json":
        print_json([each.to_dict() for each in findings.diagnostics])
    elif form == "sarif":
        print_json(sarif_log(findings.diagnostics))
    elif form == "github":
        sys.stdout.writelines(github_commands(findings.diagnostics))
    else:
        for file, guards in findings.guards.items():
            sys.stdout.writelines(f"{file}: {line}\n" for line in guard_lines(guards))
        for rule in findings.unused_rules:
            sys.stdout.write(f"{rule.place.document.name}: the rule {rule.id} guards nothing that was checked\n")
        show_diagnostics(findings.diagnostics, sys.stdout)


def _check_test(path: Path, projects: ProjectCache) -> list[Diagnostic]:
    from yamldag.testing import check_test_file

    return check_test_file(path, projects)


def _tally(findings: Validation) -> str:
    others = f"; passed over {counted(findings.passed_over, 'other YAML file')}" if findings.passed_over else ""
    if not findings.checked and not findings.diagnostics:
        return f"error: found nothing to check{others}; `yamldag init` makes a project"
    errors = sum(each.severity == "error" for each in findings.diagnostics)
    checked = ", ".join(counted(count, kind) for kind, count in findings.checked.items()) or "nothing"
    warnings = len(findings.diagnostics) - errors
    return f"checked {checked}: {counted(errors, 'error')}, {counted(warnings, 'warning')}{others}"
