"""Validation beyond the schema, grouped by subject."""

from yamldag.workflow.checks import arguments, flow, model_calls, references, spelling
from yamldag.workflow.checks.credentials import check_credentials
from yamldag.workflow.checks.inference import TypeInference
from yamldag.workflow.model import CompiledWorkflow


def check_workflow(workflow: CompiledWorkflow) -> None:
    """Runs the checks that need the whole workflow. The others run while it is compiled."""
    flow.check_default_retry(workflow)
    arguments.check_lone_item(workflow)
    references.check_loop_results(workflow)
    model_calls.check_model_calls(workflow)
    flow.check_unreached_failure(workflow)
    references.check_reference_paths(workflow)
    inference = TypeInference(workflow)
    references.check_reference_types(inference)
    arguments.check_command_list(inference)
    flow.check_fallback_gap(inference)
    flow.check_status_names(inference)
    flow.check_text_order(inference)
    # After an error in a reference, a node or an input may only seem unreachable or unused.
    if not any(each.severity == "error" or each.code == "reference-spelling" for each in workflow.place.found):
        flow.check_never_runs(workflow)
        spelling.check_unused_inputs(workflow)
    check_credentials(workflow.place)
