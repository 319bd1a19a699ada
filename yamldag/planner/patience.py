"""Retries and a deadline for the planner's own calls, which belong to no node."""

import anyio

from yamldag.core.errors import CallError
from yamldag.core.models import AskModel, Prompt
from yamldag.core.time import format_duration
from yamldag.runtime.call.retries import IDEMPOTENT_RETRY, PASSING_KINDS, delay_within

DEADLINE = 300


async def ask_patiently(ask: AskModel, prompt: Prompt) -> str:
    """Raises CallError."""
    failures = 0
    with anyio.move_on_after(DEADLINE):
        while True:
            try:
                return await ask(prompt)
            except CallError as error:
                if (
                    error.kind not in PASSING_KINDS
                    or (delay := delay_within(IDEMPOTENT_RETRY, error, failures)) is None
                ):
                    raise
            failures += 1
            await anyio.sleep(delay)
    raise CallError("timeout", f"the model gave no answer within {format_duration(DEADLINE)}")
