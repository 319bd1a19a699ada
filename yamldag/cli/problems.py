"""Formats diagnostics and errors: as text, as GitHub workflow commands, and as SARIF 2.1.0."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from yamldag.cli.terminal import Paint, printable
from yamldag.core import __version__
from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.core.files import shipped
from yamldag.workflow.sources import absolute

COLOURS = {"error": "red", "warning": "yellow"}
SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
DESCRIBED_CODE = re.compile(r"^### ([\w-]+)\n\n(.+)$", re.MULTILINE)
SOURCE_ROOT = "%SRCROOT%"
MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
PROPERTY_ESCAPES = MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})
# A single brace would open a placeholder.
SARIF_ESCAPES = str.maketrans({"{": "{{", "}": "}}"})


def show_refusal(refusal: Refused) -> None:
    if isinstance(refusal, InvalidWorkflow):
        show_diagnostics(refusal.diagnostics, sys.stderr)
    else:
        sys.stderr.write(f"{Paint(sys.stderr)('error', 'red', bold=True)}: {printable(str(refusal))}\n")


def show_diagnostics(diagnostics: Iterable[Diagnostic], stream: TextIO) -> None:
    paint = Paint(stream)
    stream.write("".join(_render(each, paint) for each in diagnostics))


def _render(found: Diagnostic, paint: Paint) -> str:
    colour = COLOURS[found.severity]
    place = paint(f"{found.file}:{found.line}:{found.column}:", bold=True)
    lines = [f"{place} {paint(f'{found.severity}:', colour, bold=True)} {printable(found.message)} [{found.code}]"]
    margin = " " * (len(str(found.line)) + 2)
    if found.source_line.strip():
        text = found.source_line.replace("\t", " ")
        before, highlighted = text[: found.column - 1], text[found.column - 1 :][: found.width]
        lines.append(paint(f"  {found.line} | ", dim=True) + printable(text))
        if found.column <= len(text) + 1:
            marker = " " * _display_width(printable(before)) + paint(
                "^" * max(1, _display_width(highlighted)), colour, bold=True
            )
            lines.append(paint(f"{margin} | ", dim=True) + marker)
    if found.hint:
        lines.append(f"{margin} {paint('hint:', 'cyan')} {printable(found.hint)}")
    return "\n".join(lines) + "\n"


def _display_width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def github_commands(diagnostics: Sequence[Diagnostic]) -> Iterator[str]:
    for found in diagnostics:
        properties = {
            "file": _in_checkout(found.file),
            "line": found.line,
            "col": found.column,
            "endColumn": found.column + found.width - 1,
            "title": found.code,
        }
        listed = ",".join(f"{name}={str(value).translate(PROPERTY_ESCAPES)}" for name, value in properties.items())
        yield f"::{found.severity} {listed}::{_text(found).translate(MESSAGE_ESCAPES)}\n"


def sarif_log(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    """Builds the SARIF log. It holds no source lines, since one may contain a password and the log is uploaded."""
    codes = sorted({found.code for found in diagnostics})
    descriptions = dict(DESCRIBED_CODE.findall((shipped("docs") / "diagnostics.md").read_text(encoding="utf-8")))
    rules = [_rule(code, descriptions.get(code)) for code in codes]
    run = {
        "tool": {"driver": {"name": "yamldag", "version": __version__, "rules": rules}},
        "originalUriBaseIds": {SOURCE_ROOT: {"uri": _checkout().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(found, codes.index(found.code)) for found in diagnostics],
    }
    return {"$schema": SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(code: str, description: str | None) -> dict[str, Any]:
    """GitHub requires all three texts."""
    title = code.replace("-", " ")
    full = (description or title).translate(SARIF_ESCAPES)
    advice = f"Run `yamldag validate` for the line and a hint, and see `{code}` in yamldag's docs/diagnostics.md."
    return {
        "id": code,
        "shortDescription": {"text": title},
        "fullDescription": {"text": full},
        "help": {"text": f"{full}\n\n{advice}"},
    }


def _result(found: Diagnostic, rule_index: int) -> dict[str, Any]:
    region = {"startLine": found.line, "startColumn": found.column, "endColumn": found.column + found.width}
    return {
        "ruleId": found.code,
        "ruleIndex": rule_index,
        "level": found.severity,
        "message": {"text": _text(found).translate(SARIF_ESCAPES)},
        "locations": [{"physicalLocation": {"artifactLocation": _artifact(found.file), "region": region}}],
    }


def _artifact(file: str) -> dict[str, str]:
    path = _in_checkout(file)
    return {"uri": path.as_uri()} if path.is_absolute() else {"uri": quote(bytes(path)), "uriBaseId": SOURCE_ROOT}


def _text(found: Diagnostic) -> str:
    return f"{found.message}\nhint: {found.hint}" if found.hint else found.message


def _checkout() -> Path:
    """Returns the repository's root. GitHub reads paths from there, whichever folder a step works in."""
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    return workspace if Path.cwd().is_relative_to(workspace) else Path.cwd()


def _in_checkout(file: str) -> Path:
    path, checkout = absolute(file), _checkout()
    return path.relative_to(checkout) if path.is_relative_to(checkout) else path
