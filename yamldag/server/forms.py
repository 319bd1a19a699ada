"""A form made from a workflow's inputs, and what a filled form means."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from aiohttp import web

from yamldag.core.errors import Refused
from yamldag.core.json_text import read_json, write_json
from yamldag.runtime.replay.options import ResumeOptions
from yamldag.workflow.model import CompiledWorkflow, Declaration, as_list

COLLECTIONS = {"array", "object"}


class Field(NamedTuple):
    name: str
    # `select`, `date`, `line`, `text` or `yaml`.
    control: str
    kind: str
    description: str
    # As it is written; None if the input is required.
    default: str | None
    choices: list[str]


def fields_of(workflow: CompiledWorkflow) -> list[Field]:
    return [_field(name, declared) for name, declared in workflow.inputs.items()]


def _field(name: str, declared: Declaration) -> Field:
    schema = declared.schema
    kind = schema.get("format") or " or ".join(as_list(schema.get("type")))
    default = None if declared.default is None else _as_typed(schema.get("default"))
    return Field(name, _control(declared), kind, schema.get("description", ""), default, list(_choices(declared)))


def _control(declared: Declaration) -> str:
    kinds, form = declared.validator.kinds - {"null"}, declared.schema.get("format")
    if _choices(declared):
        return "select"
    if "string" in kinds:
        # A one-line control would drop the line breaks of pasted text.
        return "date" if form == "date" else "line" if form else "text"
    return "yaml" if kinds & COLLECTIONS else "line"


def _choices(declared: Declaration) -> dict[str, Any]:
    is_flag = declared.validator.kinds - {"null"} == {"boolean"}
    return {_as_typed(value): value for value in declared.schema.get("enum", (True, False) if is_flag else ())}


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) and value else write_json(value)


async def read_form(request: web.Request) -> dict[str, str]:
    """A browser sends every line break as CRLF."""
    fields = parse_qsl((await request.read()).decode(), errors="strict")
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def inputs_from(workflow: CompiledWorkflow, form: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The inputs, and what is wrong with each field. Text is read as `-i` reads it, and an empty field is not given."""
    inputs, problems = {}, {}
    for name, declared in workflow.inputs.items():
        text, choices = form.get(f"input.{name}", ""), _choices(declared)
        try:
            if text:
                inputs[name] = choices[text] if text in choices else declared.validator.from_text(text)
            elif declared.default is None:
                problems[name] = "this input is required"
        except ValueError as problem:
            problems[name] = str(problem)
    return inputs, problems


def word_from(form: Mapping[str, str]) -> ResumeOptions:
    """Each call in doubt has a choice `settle.ID#ATTEMPT` and a field `output.ID#ATTEMPT`."""
    chosen = {name.removeprefix("settle."): how for name, how in form.items() if name.startswith("settle.")}
    done = {node: _output(node, form.get(f"output.{node}", "")) for node, how in chosen.items() if how == "done"}
    return ResumeOptions(
        [*(node for node, how in chosen.items() if how == "rerun"), *form.get("rerun", "").split()],
        done,
        form.get("keep", "").split(),
    )


def _output(node: str, text: str) -> Any:
    try:
        return read_json(text) if text.strip() else None
    except ValueError as problem:
        raise Refused(f"""the output of {node}: {problem}; text takes JSON's quotes, as in "text\"""") from None
