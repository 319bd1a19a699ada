"""A URL that starts with literal text says how to reach its server."""

import re

from yamldag.language.document.document import Place
from yamldag.workflow.checks.spelling import FOREIGN

SCHEME = re.compile(r"\s*(?:[a-z][\w+.-]*://|sqlite:)", re.IGNORECASE)
VARIABLE = re.compile(r"\$\{?(\w+)\}?")
EXAMPLES = {"sql": "sqlite:/// or postgresql://", "email": "smtp:// or smtps://"}


def check_url(url: str, tool: str, place: Place) -> None:
    start, reference, _ = url.partition("$<")
    # A reference that comes before any slash may yet complete a scheme.
    if SCHEME.match(url) or (reference and "/" not in start.rstrip(":/")) or FOREIGN.match(url):
        return
    hint = f"start it with {EXAMPLES.get(tool, 'https:// or http://')}"
    if variable := VARIABLE.match(url):
        hint = f"only a shell reads {variable[0]}; write $<env.{variable[1]}>"
    place.error("bad-url", "this URL has no scheme", hint)
