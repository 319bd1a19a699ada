"""Hands an argument, as it is written, to the check for its syntax."""

from pathlib import Path

from yamldag.core.tool import Tool
from yamldag.language.document.document import Place
from yamldag.workflow.checks.command_list import check_words
from yamldag.workflow.checks.python_call import check_call
from yamldag.workflow.checks.spelling import check_path_variables
from yamldag.workflow.checks.url_scheme import check_url


def check_argument(tool: Tool, name: str, value: object, folder: Path, place: Place) -> None:
    syntax = tool.params[name].syntax
    is_database_file = tool.name == "sql" and name == "url" and str(value).startswith("sqlite:")
    if isinstance(value, str) and (is_database_file or tool.params[name].schema.get("format") == "path"):
        check_path_variables(value, place)
    if syntax == "shell" and isinstance(value, list):
        check_words(value, place)
    elif syntax == "url" and isinstance(value, str):
        check_url(value, tool.name, place)
    elif name == "call" and tool.name == "python" and isinstance(value, str):
        check_call(value, folder, place)
