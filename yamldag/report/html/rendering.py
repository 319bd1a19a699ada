"""The templates, the stylesheet and the script. Every value is escaped on its way into a template."""

import base64
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from yamldag.core.errors import plain_cause
from yamldag.core.time import format_duration
from yamldag.report.html import wording

FOLDER = Path(__file__).parent
STYLE = (FOLDER / "style.css").read_text("utf-8")
SCRIPT = (FOLDER / "script.js").read_text("utf-8")


def badge(state: str, count: int | None = None) -> Markup:
    """The state of a node or a run, told by a sign and a word as well as by colour."""
    words = ("" if count is None else f"{count:,} ") + state.replace("_", " ")
    return Markup('<span class="badge {}"><span aria-hidden="true">{}</span> {}</span>').format(
        state, wording.sign(state), words
    )


def templates_in(*folders: Path, **filters: Callable[..., Any]) -> Environment:
    """With the filters that a report and the server's pages share."""
    templates = Environment(
        loader=FileSystemLoader(folders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    shared = {"badge": badge, "counted": wording.counted, "duration": format_duration, "plain_cause": plain_cause}
    templates.filters.update(shared, **filters)
    return templates


TEMPLATES = templates_in(
    FOLDER / "templates",
    fitted=wording.fitted,
    number="{:,}".format,
    origin=wording.origin_text,
    shown=wording.shown,
    sign=wording.sign,
)


def render(template: str, **values: Any) -> Markup:
    text = TEMPLATES.get_template(f"{template}.html.j2").render(values)
    # A tool's text may hold half a surrogate pair, which no file or response can carry.
    return Markup(text.encode(errors="backslashreplace").decode())


def page(title: str, subtitle: str, view: Markup) -> str:
    """A page that needs no other file, and that may load or run nothing but its own style and script."""
    policy = (
        f"default-src 'none'; style-src {policy_hash(STYLE)}; script-src {policy_hash(SCRIPT)}; "
        "base-uri 'none'; form-action 'none'"
    )
    assets = {"style": Markup(STYLE), "script": Markup(SCRIPT)}
    return str(render("page", title=title, subtitle=subtitle, view=view, policy=policy, **assets))


def policy_hash(text: str) -> str:
    """How a content security policy names an inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
