"""Which model a run uses, and how many tokens it has. A run that asks no model imports none of this."""

from collections.abc import Mapping

from yamldag.providers.budget import Budget
from yamldag.providers.models import Models
from yamldag.record.events import Emit
from yamldag.runtime.setup import Options
from yamldag.secrets import Vault
from yamldag.workflow.loader import Admitted

DEFAULT_MAX_TOKENS = 200_000


def open_models(
    admitted: Admitted, options: Options, environ: Mapping[str, str], vault: Vault, emit: Emit, spent: int = 0
) -> Models:
    def choose(own: str | None) -> str | None:
        if options.is_test:  # A workflow test asks no model.
            return None
        return options.model or own or environ.get("YAMLDAG_MODEL") or admitted.project.settings.get("model")

    limit = admitted.workflow.planner.max_tokens
    was_planned = options.ask is not None or any(patch["origin"] == "model" for patch in admitted.patches)
    if limit is None and (was_planned or _has_open_ended_work(admitted)):
        limit = DEFAULT_MAX_TOKENS
    return Models(choose, environ, vault, Budget(limit, spent), emit)


def _has_open_ended_work(admitted: Admitted) -> bool:
    """With `llm` nodes alone, the author has decided how many calls there are, and a default would only be a trap."""
    planner = admitted.workflow.planner
    return bool(planner.prompt or planner.replan) or admitted.demands.has_agent
