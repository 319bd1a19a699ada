"""Validation beyond the schema, one check a file."""

from collections.abc import Callable

from yamldag.compiler.model import Workflow


def check_workflow(workflow: Workflow) -> None:
    """The checks that need the whole workflow. The rest run while it is compiled."""
    from yamldag.compiler.checks import default_retry, loop_results, unreached_failure

    checks: tuple[Callable[[Workflow], None], ...] = (default_retry.check, loop_results.check, unreached_failure.check)
    for check in checks:
        check(workflow)
