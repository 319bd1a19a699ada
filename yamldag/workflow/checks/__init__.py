"""Validation beyond the schema, one check a file."""

from yamldag.workflow.checks import (
    command_list,
    comparisons,
    default_retry,
    fallback_gap,
    flow,
    lone_item,
    loop_results,
    reference_paths,
    reference_types,
    text_order,
    unreached_failure,
    unused_inputs,
)
from yamldag.workflow.checks.credentials import check_credentials
from yamldag.workflow.checks.knowledge import Knowledge
from yamldag.workflow.model import Workflow


def check_workflow(workflow: Workflow) -> None:
    """The checks that need the whole workflow. The rest run while it is compiled."""
    # It needs parts of the compiler that import this package.
    from yamldag.workflow.checks import model_calls

    for check in (default_retry.check, lone_item.check, loop_results.check, model_calls.check, unreached_failure.check):
        check(workflow)
    _check_references(workflow)
    _check_leftovers(workflow)
    check_credentials(workflow.place)


def _check_references(workflow: Workflow) -> None:
    known = Knowledge(workflow)
    reference_paths.check(workflow)
    for check in (reference_types.check, command_list.check, fallback_gap.check, comparisons.check, text_order.check):
        check(known)


def _check_leftovers(workflow: Workflow) -> None:
    """After a mistake in a reference, what seems unread or unconnected may not be."""
    if not any(each.severity == "error" or each.code == "reference-spelling" for each in workflow.place.found):
        flow.check(workflow)
        unused_inputs.check(workflow)
