"""JSON, which libyaml reads slowly and not always rightly (surrogate pairs, tabs, long keys)."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import yaml

from yamldag.core import limits
from yamldag.document.scalars import LONGEST_NUMBER, json_scalar

TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^\s,:\[\]{}"]+')
SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
ESCAPE = re.compile(r"\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<half>u[dD][89a-fA-F])|.)")
TOO_DEEP = f"it is nested more than {limits.NESTING} levels deep"


class _BadNumber(ValueError):
    def __init__(self, token: str, why: str) -> None:
        self.token = token
        self.why = why


def parse_json(text: str) -> Any:
    """Strict JSON. A ValueError gives the line and column, and quotes nothing: the text may hold a secret."""
    text = text.removeprefix("\ufeff")
    try:
        return _load(text, parse_float=_finite, parse_int=_integer)
    except json.JSONDecodeError as error:
        cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
        cause = _common_cause(text, error.pos) or cause
        raise ValueError(f"line {error.lineno}, column {error.colno}: {cause}") from None


def _common_cause(text: str, index: int) -> str | None:
    if not text.strip():
        return "the text is empty"
    if text.startswith(("//", "/*", "#"), index):
        return "JSON has no comments; remove this one"
    if text.startswith("```", index):
        return "this is a Markdown code fence; remove the ``` lines"
    if text.startswith(("]", "}"), index) and text[:index].rstrip().endswith(","):
        return "JSON allows no trailing comma; remove the one before this bracket"
    return None


def load_document(text: str) -> tuple[Any, bool]:
    """The value of a file that is JSON, and whether it repeats a key. Raises ValueError for any other file."""
    repeats = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats
        result = dict(pairs)
        repeats = repeats or len(result) < len(pairs)
        return result

    return _load(text, parse_float=json_scalar, parse_int=json_scalar, object_pairs_hook=mapping), repeats


def json_events(text: str) -> Iterator[Any]:
    """The events that a YAML parser would give for valid JSON."""
    yield yaml.DocumentStartEvent(_mark(0), _mark(0))
    for match in TOKEN.finditer(text):
        yield _event(match[0], _mark(match.start()), _mark(match.end()))


def _mark(index: int) -> Any:
    return yaml.Mark("", index, 0, 0, None, 0)


def _event(token: str, start: Any, end: Any) -> Any:
    if token == "{":
        return yaml.MappingStartEvent(None, None, True, start, end, flow_style=True)
    if token == "[":
        return yaml.SequenceStartEvent(None, None, True, start, end, flow_style=True)
    if token in ("}", "]"):
        return yaml.MappingEndEvent(start, end) if token == "}" else yaml.SequenceEndEvent(start, end)
    value, style = (json.loads(token), '"') if token[0] == '"' else (token, "")
    return yaml.ScalarEvent(None, None, (True, False), value, start, end, style)


def _load(text: str, **hooks: Any) -> Any:
    try:
        value = json.loads(text, parse_constant=_refuse_constant, **hooks)
    except RecursionError:
        raise _too_deep(text) from None
    except _BadNumber as error:
        index = next((match.start() for match in TOKEN.finditer(text) if match[0].startswith(error.token)), 0)
        raise json.JSONDecodeError(error.why, text, index) from None
    if _is_too_deep(value):
        raise _too_deep(text)
    _refuse_half_characters(text)
    return value


def _refuse_constant(token: str) -> NoReturn:
    raise _BadNumber(token, f"the value {token} is no JSON number; write null or text")


def _finite(token: str) -> float:
    number = float(token)
    if not math.isfinite(number):
        raise _BadNumber(token, "the number is too large; write it as text")
    return number


def _integer(token: str) -> int:
    if len(token) > LONGEST_NUMBER:
        raise _BadNumber(token, f"the number has more than {LONGEST_NUMBER:,} digits; write it as text")
    return int(token)


def _is_too_deep(value: Any) -> bool:
    level = [[value]]
    for _ in range(limits.NESTING + 1):
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        level = [part for some in parts for part in some if type(part) is dict or type(part) is list]  # type: ignore[misc]
        if not level:
            return False
    return True


def _too_deep(text: str) -> json.JSONDecodeError:
    depth = 0
    for match in TOKEN.finditer(text):
        depth += (match[0] in ("[", "{")) - (match[0] in ("]", "}"))
        if depth > limits.NESTING:
            return json.JSONDecodeError(TOO_DEEP, text, match.start())
    return json.JSONDecodeError(TOO_DEEP, text, 0)


def _refuse_half_characters(text: str) -> None:
    """Python would keep a lone surrogate, and fail later wherever the text is written."""
    if SURROGATE.search(text):
        for match in ESCAPE.finditer(text):
            if match["half"]:
                raise json.JSONDecodeError("this escape is half of a character", text, match.start())
