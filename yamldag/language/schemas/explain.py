"""Finds the errors in an invalid value, and formats them as messages with hints.

`jsonschema` checks the keywords, one level of the schema at a time. It is slow to import and to run, so it sees only
the levels that jsonschema-rs has rejected: a valid value never imports it, and a large one is not walked by it.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from yamldag.core.diagnostics import closest, counted, suggest
from yamldag.core.time import DURATION_HINT
from yamldag.core.values import Blob, kind_of, normalize, preview
from yamldag.language.document.source import KeyPath
from yamldag.language.schemas.subschema import ALL_KINDS, Defer, Subschema, has_kind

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
# The keywords that hold no other schema. Only the first of them that fails is reported.
VALUE_KEYWORDS = ("const", "enum", "format", "pattern", "uniqueItems", *BOUND_WORDS, *SIZE_WORDS)
# `jsonschema` asks jsonschema-rs about these. Its own versions know other formats and another regex dialect, can't
# divide long decimals, and take quadratic time on a list of mappings.
DELEGATED_KEYWORDS = ("format", "pattern", "multipleOf", "uniqueItems")
COLON_HINT = "if this is meant as text, put it in quotes: YAML reads ': ' and { } as a mapping"
SEPARATED_NUMBER = re.compile(r"[-+]?[0-9]+(?:[,' ][0-9]+|(?:[.,' ][0-9]+){2,})")


class SchemaError(NamedTuple):
    """One reason why a value is invalid."""

    at: KeyPath
    code: str
    message: str
    hint: str | None = None
    # Set where the message has the form "expected ..., got ...".
    expected: str | None = None
    # Whether the error is in the last key of `at`, and not in the value there.
    is_key: bool = False


def find_errors(
    subschema: Subschema, value: Any, defer: Defer | None = None, noun: str = "key", at: KeyPath = ()
) -> Iterator[SchemaError]:
    """Yields the errors of a value, lazily. `noun` is what messages call the outermost keys."""
    if subschema.fits(value, defer):
        return
    hint = subschema.schema.get("x-hint")
    error = None
    for error in _level_errors(subschema, value, defer, noun, at):
        yield error._replace(hint=hint) if hint and error.at == at else error
    if error is None and not _holds_deferred(value, defer):
        yield _general_error(subschema, value, at)._replace(hint=hint)


def _level_errors(
    subschema: Subschema, value: Any, defer: Defer | None, noun: str, at: KeyPath
) -> Iterator[SchemaError]:
    failures = list(_validator_class()(_level_schema(subschema)).iter_errors(subschema.readable(value)))
    failed = [failure.validator for failure in failures]
    if "type" in failed:
        yield _type_error(subschema, value, at)
        return
    for keyword in filter(VALUE_KEYWORDS.__contains__, failed):
        if not (keyword in ("const", "enum") and _holds_deferred(value, defer)):
            yield _keyword_error(subschema, keyword, value, at)
            break
    if isinstance(value, dict):
        missing = [failure.schema["title"] for failure in failures if failure.validator not in VALUE_KEYWORDS]
        yield from _key_errors(subschema, value, missing, "key" if at else noun, at)
    for step, inner in subschema.invalid_entries(value, defer):
        if inner.written is not False or isinstance(step, int):
            yield from find_errors(inner, value[step], defer, noun, (*at, step))
    for part in subschema.parts_for(value):
        yield from find_errors(part, value, defer, noun, at)
    for branches in subschema.choices:
        if not any(branch.fits(value, defer) for branch in branches):
            likely = [branch for branch in branches if branch.allows_kind_of(value)]
            yield from _best_branch([list(find_errors(each, value, defer, noun, at)) for each in likely], value, at)


def _level_schema(subschema: Subschema) -> dict[str, Any]:
    """Returns the keywords that apply to the value itself. They hold no `$ref`, so nothing can be fetched."""
    schema = subschema.schema
    level = {keyword: normalize(schema[keyword]) for keyword in VALUE_KEYWORDS if keyword in schema}
    # If a part limits the type in the same way, it reports the error, since it may have a better hint.
    if not any(part.kinds == subschema.kinds for part in subschema.parts):
        level["type"] = sorted(subschema.kinds)
    # An error does not say which key is missing, so each gets a schema, with the key as its title.
    level["allOf"] = [{"required": [key], "title": key} for key in schema.get("required", ())] + [
        {"dependentRequired": {key: [other]}, "title": other}
        for key, others in schema.get("dependentRequired", {}).items()
        for other in others
    ]
    return level


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, TypeChecker, ValidationError, validators

    def delegated(keyword: str) -> Any:
        def check(validator: Any, setting: Any, value: Any, schema: Any) -> Iterator[Exception]:
            if not _single_keyword(keyword, setting).fits(value):
                yield ValidationError(keyword)

        return check

    def is_kind(name: str) -> Any:
        return lambda checker, value: has_kind(value, (name, "integer") if name == "number" else (name,))

    types = TypeChecker().redefine_many({name: is_kind(name) for name in ALL_KINDS})
    keywords = {keyword: delegated(keyword) for keyword in DELEGATED_KEYWORDS}
    return validators.extend(Draft202012Validator, keywords, type_checker=types)


@cache
def _single_keyword(keyword: str, setting: Any) -> Subschema:
    schema = {keyword: setting}
    return Subschema(schema, schema)


def _key_errors(
    subschema: Subschema, value: dict[str, Any], missing: list[str], noun: str, at: KeyPath
) -> Iterator[SchemaError]:
    suggested = set()
    for key in value:
        if any(inner.written is False for inner in subschema.for_step(key)):
            match, hint = _suggest_key(subschema, key, noun)
            suggested.add(match)
            yield SchemaError((*at, key), "unknown-key", f"unknown {noun} {preview(key)}", hint, is_key=True)
    for key in missing:
        if key not in suggested:  # A misspelt key is one mistake, not two.
            yield SchemaError(at, "missing-key", f"the required {noun} {preview(key)} is missing")
    if "propertyNames" in subschema.schema:
        names = subschema.of(subschema.schema["propertyNames"])
        for key in value:
            for error in find_errors(names, key, at=(*at, key)):
                yield error._replace(code="bad-key", message=f"bad {noun}: {error.message}", is_key=True)


def _best_branch(branches: list[list[SchemaError]], value: Any, at: KeyPath) -> list[SchemaError]:
    """Returns the errors of the branch with the fewest, or one error that lists what each branch expects."""
    if len(branches) > 1 and all(len(each) == 1 and each[0].at == at and each[0].expected for each in branches):
        expected = _either(each[0].expected or "" for each in branches)
        hint = next((each[0].hint for each in branches if each[0].hint), None)
        return [_expected(at, branches[0][0].code, expected, value, hint)]
    return min(branches, key=len, default=[])


def _holds_deferred(value: Any, defer: Defer | None) -> bool:
    if defer and isinstance(value, dict | list):
        return any(_holds_deferred(each, defer) for each in (value.values() if isinstance(value, dict) else value))
    return bool(defer and isinstance(value, str) and defer(value))


def _type_error(subschema: Subschema, value: Any, at: KeyPath) -> SchemaError:
    if subschema.schema.get("enum"):
        return _keyword_error(subschema, "enum", value, at)
    for keyword in ("const", "format"):
        if keyword in subschema.schema and subschema.schema[keyword] != "path":
            return _keyword_error(subschema, keyword, value, at)._replace(code="wrong-type")
    hint = COLON_HINT if isinstance(value, dict) and len(value) == 1 and "string" in subschema.kinds else None
    if "integer" in subschema.kinds and isinstance(value, str) and SEPARATED_NUMBER.fullmatch(value):
        hint = "write it with a decimal point and no thousands separator, as in 1234.5"
    return _expected(at, "wrong-type", wanted_kinds(subschema.kinds), value, hint)


def _keyword_error(subschema: Subschema, keyword: str, value: Any, at: KeyPath) -> SchemaError:
    setting, hint = subschema.schema[keyword], None
    if isinstance(value, str) and (alias := subschema.schema.get("x-aliases", {}).get(value)):
        hint = _alias_hint(alias)
    elif keyword == "format" and setting == "duration":
        hint = DURATION_HINT
    elif keyword == "enum" and isinstance(value, str):
        match = closest(value, (member for member in setting if isinstance(member, str)))
        hint = f"did you mean '{match}'?" if match else None
    return _expected(at, "bad-value", _describe_keyword(keyword, setting), value, hint)


def _general_error(subschema: Subschema, value: Any, at: KeyPath) -> SchemaError:
    """Returns the error for a failure with no single cause, such as `not`, or a `oneOf` that matches twice."""
    keywords = ("not", "oneOf", "contains", "unevaluatedProperties", "unevaluatedItems")
    named = [f"'{keyword}'" for keyword in keywords if keyword in subschema.schema]
    rule = f"the schema's {_either(named)}" if named else "the schema"
    return _expected(at, "bad-value", f"a value that meets {rule}", value)


def _expected(at: KeyPath, code: str, expected: str, value: Any, hint: str | None = None) -> SchemaError:
    return SchemaError(at, code, f"expected {expected}, got {_describe_value(value)}", hint, expected)


def _suggest_key(subschema: Subschema, key: str, noun: str) -> tuple[str | None, str]:
    """Returns the key that was probably meant, and a hint."""
    if alias := subschema.schema.get("x-aliases", {}).get(key):
        return None if " " in alias else alias, _alias_hint(alias)
    known = [name for name, inner in subschema.properties.items() if inner.written is not False]
    match, hint = closest(key, known), suggest(key, known, f"{noun}s")
    return match, f"a tool's arguments go under args; {hint}" if "args" in known and not match else hint


def _alias_hint(alias: str) -> str:
    """`x-aliases` maps another runner's key or value to ours, or to a sentence of advice."""
    return alias if " " in alias else f"did you mean '{alias}'?"


def wanted_kinds(kinds: frozenset[str]) -> str:
    """Returns JSON Schema types in the words of a message, such as "text or a list"."""
    shown = kinds - {"integer"} if "number" in kinds else kinds
    return _either([words for name, words in KIND_WORDS.items() if name in shown] or ["nothing"])


def _describe_keyword(keyword: str, setting: Any) -> str:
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


def _describe_value(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{kind_of(value)} of {counted(len(value), 'item' if isinstance(value, list) else 'key')}"
    if isinstance(value, Blob):
        return "long text" if value.is_text else "bytes"
    return preview(value)


def _either(options: Iterable[str]) -> str:
    *others, last = dict.fromkeys(options)
    return f"{', '.join(others)} or {last}" if others else last
