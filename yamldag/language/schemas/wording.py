"""How messages speak of what a schema wants."""

from collections.abc import Iterable
from typing import Any

from yamldag.core.diagnostics import closest, counted
from yamldag.core.time import DURATION_HINT
from yamldag.core.values import Blob, kind_of, preview

KIND_WORDS = {
    "string": "text",
    "number": "a number",
    "integer": "a whole number (integer)",
    "boolean": "a boolean (true or false)",
    "array": "a list",
    "object": "a mapping",
    "null": "null",
}
BOUND_WORDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
}
SIZE_WORDS = {
    "minLength": ("text of at least", "character"),
    "maxLength": ("text of at most", "character"),
    "minItems": ("a list of at least", "item"),
    "maxItems": ("a list of at most", "item"),
    "minProperties": ("a mapping with at least", "key"),
    "maxProperties": ("a mapping with at most", "key"),
}
FORMAT_WORDS = {
    "date": "a date, such as 2027-01-31",
    "date-time": "a date-time with its zone, such as 2027-01-31T09:30:00Z",
    "time": "a time with its zone, such as 09:30:00Z",
    "duration": "a duration",
    "email": "an email address",
    "uri": "a URI, such as https://example.com/page",
    "regex": "a valid regular expression",
}
# The keywords that judge a value with no help from another schema.
PLAIN_KEYWORDS = ("const", "enum", "format", "pattern", "uniqueItems", *BOUND_WORDS, *SIZE_WORDS)


def either(options: Iterable[str]) -> str:
    *others, last = dict.fromkeys(options)
    return f"{', '.join(others)} or {last}" if others else last


def wanted_kinds(kinds: frozenset[str]) -> str:
    shown = kinds - {"integer"} if "number" in kinds else kinds
    return either([words for name, words in KIND_WORDS.items() if name in shown] or ["nothing"])


def wanted_by(keyword: str, setting: Any) -> str:
    if keyword in BOUND_WORDS:
        return BOUND_WORDS[keyword].format(preview(setting))
    if keyword in SIZE_WORDS:
        words, unit = SIZE_WORDS[keyword]
        return f"{words} {counted(setting, unit)}"
    if keyword == "enum":
        return f"one of {', '.join(map(preview, setting))}" if len(setting) > 1 else preview(setting[0])
    if keyword == "format":
        return FORMAT_WORDS.get(setting, f"text in the format '{setting}'")
    if keyword == "pattern":
        return f"text that matches {setting}"
    return preview(setting) if keyword == "const" else "a list without repeats"


def hint_for(keyword: str, setting: Any, value: Any) -> str | None:
    if keyword == "format" and setting == "duration":
        return DURATION_HINT
    if keyword == "enum" and isinstance(value, str):
        match = closest(value, (member for member in setting if isinstance(member, str)))
        return f"did you mean '{match}'?" if match else None
    return None


def described(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{kind_of(value)} of {counted(len(value), 'item' if isinstance(value, list) else 'key')}"
    if isinstance(value, Blob):
        return "long text" if value.is_text else "bytes"
    return preview(value)
