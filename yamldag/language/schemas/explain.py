"""Says why a value does not fit. The validator gives every verdict, and only the parts that fail are visited."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from yamldag.core.diagnostics import closest, counted, suggest
from yamldag.core.time import DURATION_HINT
from yamldag.core.values import Blob, kind_of, preview
from yamldag.language.document.source import KeyPath
from yamldag.language.schemas.subschema import Subschema

# How messages speak of what a schema wants.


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


Defer = Callable[[Any], bool]
COLON_HINT = "if this is meant as text, put it in quotes: YAML reads ': ' and { } as a mapping"
SEPARATED_NUMBER = re.compile(r"[-+]?[0-9]+(?:[,' ][0-9]+|(?:[.,' ][0-9]+){2,})")


class Problem(NamedTuple):
    at: KeyPath
    code: str
    message: str
    hint: str | None = None
    # Set where the message has the form "expected ..., got ...".
    wanted: str | None = None
    # Whether the last step of `at` is what is wrong, and not the value there.
    is_key: bool = False


class Explainer:
    """`defer` marks the strings that fit any schema, and `what` is the noun for the outermost keys."""

    def __init__(self, defer: Defer | None = None, what: str = "key") -> None:
        self.defer = defer
        self.what = what

    def is_deferred(self, value: Any) -> bool:
        return self.defer is not None and isinstance(value, str) and self.defer(value)

    def problems(self, subschema: Subschema, value: Any, at: KeyPath = ()) -> list[Problem]:
        return [] if subschema.fits(value) else list(dict.fromkeys(self.of_misfit(subschema, value, at)))

    def of_misfit(self, subschema: Subschema, value: Any, at: KeyPath = ()) -> Iterator[Problem]:
        if self.is_deferred(value):
            return
        hint = subschema.schema.get("x-hint")
        explained = False
        for problem in self._causes(subschema, value, at):
            explained = True
            yield problem._replace(hint=hint) if hint and problem.at == at else problem
        if not explained and not self._holds_deferred(value):
            yield _unexplained(subschema, value, at)._replace(hint=hint)

    def _causes(self, subschema: Subschema, value: Any, at: KeyPath) -> Iterator[Problem]:
        if not subschema.admits(value) and not any(part.kinds == subschema.kinds for part in subschema.parts):
            yield _wrong_kind(subschema, value, at)
            return
        if failed := self._failed_keyword(subschema, value):
            yield _failure(subschema, failed, value, at)
        if isinstance(value, dict):
            yield from self._of_keys(subschema, value, at)
        for step, inner in subschema.misfits(value):
            if inner.written is not False or isinstance(step, int):
                yield from self.of_misfit(inner, value[step], (*at, step))
        for part in subschema.parts_for(value):
            if not part.fits(value):
                yield from self.of_misfit(part, value, at)
        for branches in subschema.choices:
            yield from self._of_choice(branches, value, at)

    def _failed_keyword(self, subschema: Subschema, value: Any) -> str | None:
        for keyword in PLAIN_KEYWORDS:
            fails = keyword in subschema.schema and not subschema.passes(keyword, value)
            if fails and not (keyword in ("const", "enum") and self._holds_deferred(value)):
                return keyword
        return None

    def _of_keys(self, subschema: Subschema, value: dict[str, Any], at: KeyPath) -> Iterator[Problem]:
        what = "key" if at else self.what
        meant = set()
        for key in _forbidden_keys(subschema, value):
            ours, hint = _suggestion(subschema, key, what)
            meant.add(ours)
            yield Problem((*at, key), "unknown-key", f"unknown {what} {preview(key)}", hint, is_key=True)
        for key in _required_keys(subschema, value):
            if key not in value and key not in meant:  # A misspelt key is one mistake, not two.
                yield Problem(at, "missing-key", f"the required {what} {preview(key)} is missing")
        if "propertyNames" in subschema.schema and not subschema.passes("propertyNames", value):
            names = subschema.of(subschema.schema["propertyNames"])
            for key in value:
                for problem in Explainer().problems(names, key, (*at, key)):
                    yield problem._replace(code="bad-key", message=f"bad {what}: {problem.message}", is_key=True)

    def _of_choice(self, branches: list[Subschema], value: Any, at: KeyPath) -> list[Problem]:
        """The problems under the branch of the value's kind that comes nearest to fitting."""
        if any(branch.fits(value) for branch in branches):
            return []
        outcomes = [list(self.of_misfit(branch, value, at)) for branch in branches if branch.admits(value)]
        if len(outcomes) > 1 and all(len(each) == 1 and each[0].at == at and each[0].wanted for each in outcomes):
            wanted = either(each[0].wanted or "" for each in outcomes)
            hint = next((each[0].hint for each in outcomes if each[0].hint), None)
            return [_expected(at, outcomes[0][0].code, wanted, value, hint)]
        return min(outcomes, key=len, default=[])

    def _holds_deferred(self, value: Any) -> bool:
        if self.defer and isinstance(value, dict | list):
            return any(map(self._holds_deferred, value.values() if isinstance(value, dict) else value))
        return self.is_deferred(value)


def _expected(at: KeyPath, code: str, wanted: str, value: Any, hint: str | None = None) -> Problem:
    return Problem(at, code, f"expected {wanted}, got {described(value)}", hint, wanted)


def _failure(subschema: Subschema, keyword: str, value: Any, at: KeyPath) -> Problem:
    setting = subschema.schema[keyword]
    alias = subschema.schema.get("x-aliases", {}).get(value) if isinstance(value, str) else None
    hint = _alias_hint(alias) if alias else hint_for(keyword, setting, value)
    return _expected(at, "bad-value", wanted_by(keyword, setting), value, hint)


def _alias_hint(alias: str) -> str:
    """`x-aliases` gives our word for another runner's key or value, or else a sentence."""
    return alias if " " in alias else f"did you mean '{alias}'?"


def _wrong_kind(subschema: Subschema, value: Any, at: KeyPath) -> Problem:
    if subschema.schema.get("enum"):
        return _failure(subschema, "enum", value, at)
    for keyword in ("const", "format"):
        if keyword in subschema.schema and subschema.schema[keyword] != "path":
            return _failure(subschema, keyword, value, at)._replace(code="wrong-type")
    hint = COLON_HINT if isinstance(value, dict) and len(value) == 1 and "string" in subschema.kinds else None
    if "integer" in subschema.kinds and isinstance(value, str) and SEPARATED_NUMBER.fullmatch(value):
        hint = "write it with a decimal point and no thousands separator, as in 1234.5"
    return _expected(at, "wrong-type", wanted_kinds(subschema.kinds), value, hint)


def _unexplained(subschema: Subschema, value: Any, at: KeyPath) -> Problem:
    """For the keywords whose failure lies in no one part, such as `not`, or a `oneOf` that is met twice."""
    keywords = ("not", "oneOf", "contains", "unevaluatedProperties", "unevaluatedItems")
    named = [f"'{keyword}'" for keyword in keywords if keyword in subschema.schema]
    rule = f"the schema's {either(named)}" if named else "the schema"
    return _expected(at, "bad-value", f"a value that meets {rule}", value)


def _forbidden_keys(subschema: Subschema, value: dict[str, Any]) -> Iterator[str]:
    return (key for key in value if any(inner.written is False for inner in subschema.for_step(key)))


def _required_keys(subschema: Subschema, value: dict[str, Any]) -> Iterator[str]:
    yield from subschema.schema.get("required", ())
    for key, needed in subschema.schema.get("dependentRequired", {}).items():
        if key in value:
            yield from needed


def _suggestion(subschema: Subschema, key: str, what: str) -> tuple[str | None, str]:
    """The key that was probably meant, and a hint."""
    alias = subschema.schema.get("x-aliases", {}).get(key)
    if alias:
        return None if " " in alias else alias, _alias_hint(alias)
    known = [name for name, inner in subschema.properties.items() if inner.written is not False]
    match, hint = closest(key, known), suggest(key, known, f"{what}s")
    return match, f"a tool's arguments go under args; {hint}" if "args" in known and not match else hint
