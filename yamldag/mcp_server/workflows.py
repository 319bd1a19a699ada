"""Each workflow of the project as a tool."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from yamldag.admission import Shelf
from yamldag.api.confinement import confined_inputs
from yamldag.api.loading import admit_source, toolbox
from yamldag.api.served import admit_each
from yamldag.api.validation import workflow_files
from yamldag.compiler.model import Workflow
from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.mcp_server.inputs import input_schema
from yamldag.mcp_server.offers import Answer, Offer, answer_of
from yamldag.runner.session import Session
from yamldag.runner.setup import Options

# What model providers take as a tool's name.
NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
LONGEST_NAME = 64


def workflow_offers(root: Path, taken: Collection[str], leave_out: Callable[[Path, str], None]) -> dict[str, Offer]:
    offers: dict[str, Offer] = {}
    for path, admitted in admit_each(workflow_files(root), root):
        if isinstance(admitted, InvalidWorkflow):
            leave_out(path, next(str(each) for each in admitted.diagnostics if each.severity == "error"))
            continue
        workflow = admitted.workflow
        names = map(_tool_name, (workflow.name, str(path.relative_to(root).with_suffix(""))))
        if name := next((each for each in names if each not in offers and each not in taken), None):
            offers[name] = Offer(name, _description(workflow), input_schema(workflow), partial(_run, path, root))
        else:
            leave_out(path, f"there already is a tool '{workflow.name}'; give the workflow another name")
    return offers


def _tool_name(text: str) -> str:
    return NOT_IN_A_NAME.sub("_", text)[-LONGEST_NAME:]


def _description(workflow: Workflow) -> str:
    return str(workflow.source.get("description") or f"Run the workflow {workflow.name}.").strip()


async def _run(path: Path, root: Path, given: Mapping[str, Any]) -> Answer:
    """The files are read again, so that the rules are those in force now."""
    admitted = await asyncio.to_thread(admit_source, path, Shelf(toolbox()))
    report = await Session(admitted, Options(confined_inputs(admitted.workflow, given, root))).run()
    return answer_of(report, report.to_dict()["outputs"])
