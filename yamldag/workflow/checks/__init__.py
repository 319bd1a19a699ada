"""Validation beyond the schema, grouped by subject."""

from yamldag.workflow.checks import arguments, flow, model_calls, references, spelling
from yamldag.workflow.checks.credentials import check_credentials
from yamldag.workflow.checks.inference import TypeInference
from yamldag.workflow.model import CompiledWorkflow


def check_workflow(workflow: CompiledWorkflow) -> None:
    """Runs the checks that need the whole workflow. The others run while it is compiled."""
    for check in (
        flow.check_default_retry,
        arguments.check_lone_item,
        references.check_loop_results,
        model_calls.check_model_calls,
        flow.check_unreached_failure,
    ):
        check(workflow)
    _check_references(workflow)
    _check_unused(workflow)
    check_credentials(workflow.place)


def _check_references(workflow: CompiledWorkflow) -> None:
    inference = TypeInference(workflow)
    references.check_reference_paths(workflow)
    for check in (
        references.check_reference_types,
        arguments.check_command_list,
        flow.check_fallback_gap,
        flow.check_status_names,
        flow.check_text_order,
    ):
        check(inference)


def _check_unused(workflow: CompiledWorkflow) -> None:
    """Reports unreachable nodes and unused inputs, unless an earlier error could be their cause."""
    if not any(each.severity == "error" or each.code == "reference-spelling" for each in workflow.place.found):
        flow.check_never_runs(workflow)
        spelling.check_unused_inputs(workflow)
