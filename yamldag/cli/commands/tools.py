import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from yamldag.cli.terminal import Paint, print_json, printable
from yamldag.core.diagnostics import InvalidWorkflow, in_reading_order, suggest
from yamldag.core.errors import Refused
from yamldag.core.json_text import write_json
from yamldag.core.tool import Param
from yamldag.service.loading import toolbox
from yamldag.tools.builtin import BUILT_IN
from yamldag.workflow.model import Callee
from yamldag.workflow.nodes import known_idempotence
from yamldag.workflow.shelf import Shelf

Entry = dict[str, Any]
IDEMPOTENCE = {True: "idempotent", False: "not idempotent", None: "idempotent for some arguments"}


@click.command("tools")
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the catalogue as JSON.")
def command(name: str | None, as_json: bool) -> int:
    """List this project's tools with their arguments, or only the tool NAME."""
    entries = {key: _entry(callee) for key, callee in _catalogue(name).items()}
    if name is not None and name not in entries:
        raise Refused(f"there is no tool '{name}'; {suggest(name, entries, 'tools')}")
    if as_json:
        print_json(entries[name] if name else list(entries.values()))
    else:
        paint, chosen = Paint(sys.stdout), [entries[name]] if name else entries.values()
        sys.stdout.write("\n".join("".join(f"{line}\n" for line in _lines(entry, paint)) for entry in chosen))
    return 0


def _catalogue(wanted: str | None) -> dict[str, Callee]:
    """An MCP server is not asked for its tools, so it stands as `SERVER.TOOL`."""
    shelf = Shelf(toolbox())
    catalogue = shelf.project_of(Path.cwd()).inheritance.catalogue
    callees = {name: callee for name in catalogue.names_for(wanted or "") if (callee := catalogue.get(name))}
    if any(found.severity == "error" for found in shelf.found):
        raise InvalidWorkflow(in_reading_order(shelf.found))
    return callees


def _entry(callee: Callee) -> Entry:
    tool = callee.tool
    return {
        "name": tool.name,
        "source": _source(callee),
        "description": tool.description,
        "tags": list(tool.tags),
        "idempotent": _idempotence(callee),
        "args": {name: _argument(param) for name, param in tool.params.items()},
    }


def _source(callee: Callee) -> str:
    if callee.body:
        return "MCP server" if callee.body.of_server else "project"
    return "built-in" if any(callee.tool is each for each in BUILT_IN) else "plug-in"


def _idempotence(callee: Callee) -> bool | None:
    """None where it depends on the arguments of a call."""
    rule: Any = callee.settings.get("idempotent", callee.tool.idempotent)
    if not callable(rule):
        return bool(rule)
    return known_idempotence(callee.body.use.chain()[-1]) if callee.body else None


def _argument(param: Param) -> Entry:
    return {"required": param.required, "schema": dict(param.schema)}


def _lines(entry: Entry, paint: Paint) -> Iterator[str]:
    facts = [entry["source"], IDEMPOTENCE[entry["idempotent"]]]
    facts += [f"tags: {', '.join(entry['tags'])}"] if entry["tags"] else []
    yield f"{paint(entry['name'], bold=True)}  ({printable('; '.join(facts))})"
    yield from (f"  {printable(line)}".rstrip() for line in entry["description"].splitlines())
    rows = [(name, _summary(each), each["schema"].get("description", "")) for name, each in entry["args"].items()]
    for name, summary, description in rows:
        widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
        yield printable(f"    {name:<{widths[0]}}  {summary:<{widths[1]}}  {description}".rstrip())


def _summary(argument: Entry) -> str:
    schema = argument["schema"]
    if "default" in schema:
        return f"{_type(schema)}, default {write_json(schema['default'])}"
    return _type(schema) + (", required" if argument["required"] else "")


def _type(schema: Mapping[str, Any] | bool) -> str:
    if isinstance(schema, bool):
        return "any"
    if "enum" in schema:
        return " or ".join(write_json(each) for each in schema["enum"])
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_type, branches))
    kinds = schema.get("type", "any")
    if kinds == "array" and "items" in schema:
        return f"array of {_type(schema['items'])}"
    text = kinds if isinstance(kinds, str) else " or ".join(kinds)
    return f"{text} ({schema['format']})" if "format" in schema else text
