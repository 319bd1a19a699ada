"""A tool that the server offers, and the answer that a run gives."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from yamldag.report.report import Report

UNSUCCESSFUL = ("failed", "canceled", "skipped")


class Answer(NamedTuple):
    data: dict[str, Any]
    is_error: bool = False


class Offer(NamedTuple):
    name: str
    description: str
    schema: Mapping[str, Any]
    # Raises Refused.
    call: Callable[[Mapping[str, Any]], Awaitable[Answer]]
    read_only: bool = False


def answer_of(report: Report, outputs: Mapping[str, Any]) -> Answer:
    data = {"run_id": report.run_id, "status": report.status, "outputs": outputs, "report": report.brief()}
    if step := _step_for_a_person(report):
        data["next"] = step
    return Answer(data, report.status in UNSUCCESSFUL)


def _step_for_a_person(report: Report) -> str | None:
    run = report.run_id
    if any(node.in_doubt for node in report.record.nodes.values()):
        return (
            "A call is in doubt: it may have taken effect. Do not run this again. "
            f"Only a person can settle it, starting with `yamldag show {run}`."
        )
    if report.status == "waiting":
        return (
            "The run waits for approval. Do not run it again. Only a person can approve: "
            f"`yamldag show {run}` lists what waits, for `yamldag approve {run} ID` and then `yamldag resume {run}`."
        )
    return None
