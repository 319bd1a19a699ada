"""The tools that only compute or wait: `value`, `sleep`, `assert` and `template`."""

import re
from typing import Any

import anyio

from yamldag.core.errors import CallError
from yamldag.core.time import parse_duration
from yamldag.core.tool import Args, Context
from yamldag.core.values import is_large

HTML_FILE = re.compile(r"\.x?html?(\.(j2|jinja2?))?$", re.IGNORECASE)


async def value(args: Args, context: Context) -> Any:
    return args["value"]


async def sleep(args: Args, context: Context) -> None:
    await anyio.sleep(parse_duration(args["for"]))


async def check(args: Args, context: Context) -> bool:
    if not args["that"].data["holds"]:
        message = args.get("message") or f"not true: {args['that']}"
        raise CallError("tool", message, retryable=False)
    return True


async def template(args: Args, context: Context) -> Any:
    html = args["escape"] == "html" if "escape" in args else bool(HTML_FILE.search(args.get("file", "")))
    source = args["text"] if "text" in args else args["file"]
    render, variables = source.data["render"], args.get("vars", {})
    if is_large([source.data["names"], variables]):
        return await context.in_thread(render, variables, html)
    return render(variables, html)
