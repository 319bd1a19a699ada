"""Carries decimals through the MCP SDK, which would write one as a string and read one as a float.

Inside the SDK a decimal is a string with a random prefix. It is a JSON number on the wire, and a `Decimal` outside.
"""

import os
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from yamldag.core.json_text import read_json, write_json
from yamldag.core.numbers import exact, number_text, read_decimal

PREFIX = f"decimal-{os.urandom(12).hex()}:"
QUOTED = re.compile(f'"{PREFIX}([-0-9.]+)"')
MAY_BE_FRACTION = re.compile(r"[0-9][.eE][-+0-9]")


def to_sdk(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_sdk(each) for key, each in value.items()}
    if isinstance(value, list):
        return [to_sdk(each) for each in value]
    return PREFIX + number_text(value) if isinstance(value, Decimal) else value


def from_sdk(value: Any) -> Any:
    """Raises ValueError for NaN and infinity."""
    if isinstance(value, dict):
        return {key: from_sdk(each) for key, each in value.items()}
    if isinstance(value, list):
        return [from_sdk(each) for each in value]
    if isinstance(value, str) and value.startswith(PREFIX):
        return read_decimal(value.removeprefix(PREFIX))
    return exact(value) if isinstance(value, float) else value


def to_wire(message: str) -> str:
    return QUOTED.sub(r"\1", message)


def from_wire(message: str) -> str:
    """Encodes the decimals in a tool's arguments or result. A malformed message is left for the SDK to reject."""
    if MAY_BE_FRACTION.search(message):
        with suppress(ValueError, RecursionError):
            whole = read_json(message, check=False)
            for part, key in (("params", "arguments"), ("result", "structuredContent")):
                if isinstance(whole, dict) and isinstance(holder := whole.get(part), dict) and key in holder:
                    holder[key] = to_sdk(holder[key])
                    return write_json(whole, ensure_ascii=True)
    return message
