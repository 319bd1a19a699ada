"""Tools from installed packages, through the entry-point group `yamldag.tools`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.metadata import entry_points

from yamldag.core.errors import Refused, describe_exception
from yamldag.core.tool import Tool
from yamldag.tools.functions import as_tool

GROUP = "yamldag.tools"


def installed_tools() -> Iterator[Tool]:
    """An entry point gives a tool, a function, or a list of them."""
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            with redirect_stdout(sys.stderr):  # Standard output is for results.
                offered = entry.load()
            yield from map(as_tool, offered) if isinstance(offered, list | tuple) else [as_tool(offered)]
        except Exception as problem:
            package = entry.dist.name if entry.dist else entry.value
            cause = describe_exception(problem)
            raise Refused(f"the plug-in '{entry.name}' can't be loaded: {cause}; mend or uninstall {package}") from None
