"""Turns a value that does not fit its schema into what its writer meant. It copies, and never changes its input."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from yamldag.core.numbers import read_number
from yamldag.core.values import copy_value, to_text
from yamldag.language.document.document import Place
from yamldag.language.document.scalars import boolean_from, integer_from
from yamldag.language.document.source import KeyPath
from yamldag.language.schemas.explain import Defer, Explainer
from yamldag.language.schemas.subschema import Subschema, kind

READERS: dict[str, Callable[[str], Any]] = {"boolean": boolean_from, "number": read_number, "integer": integer_from}


class Converter:
    """With a `place`, the value was written there, and its scalars become text as they were typed."""

    def __init__(self, place: Place | None = None, defer: Defer | None = None) -> None:
        self.place = place
        self.explainer = Explainer(defer)

    def convert(self, subschema: Subschema, value: Any, at: KeyPath = ()) -> Any:
        if isinstance(value, Decimal) and "number" not in subschema.kinds and subschema.admits(value):
            value = int(value)  # JSON Schema calls 5.0 an integer, but Python's `range` does not.
        return value if subschema.fits(value) else self._mend(subschema, value, at)

    def _mend(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        if self.explainer.is_deferred(value):
            return value
        if not isinstance(value, list | dict):
            value = self._scalar(subschema, value, at)
        if value is not None and "array" in subschema.kinds and not subschema.admits(value) and not subschema.choices:
            value = [value]
        value = self._entries(subschema, value, at)
        for part in subschema.parts_for(value):
            value = self.convert(part, value, at)
        for branches in subschema.choices:
            value = self._choose(branches, value, at)
        return value

    def _scalar(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        """The first reading that fits; failing that, one of the right kind, so that the message is about the rest."""
        readings = list(self._readings(subschema.kinds, value, at))
        fallback = readings[0] if readings and not subschema.admits(value) else value
        return next(filter(subschema.fits, readings), fallback)

    def _readings(self, kinds: frozenset[str], value: Any, at: KeyPath) -> Iterator[Any]:
        if type(value) is str:
            for name, read in READERS.items():
                if name in kinds and (reading := read(value)) is not None:
                    yield reading
        elif value is None:
            if kinds == {"string"} and (text := self._typed(at)) is not None:
                yield text
        elif "string" in kinds and kind(value) in ("boolean", "integer", "number"):
            yield (self._typed(at) if isinstance(value, bool) else None) or to_text(value)

    def _typed(self, at: KeyPath) -> str | None:
        return self.place.document.typed(self.place.at + at) if self.place else None

    def _entries(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        result = value
        left_out = []
        for step, inner in subschema.misfits(value):
            entry = self._mend(inner, result[step], (*at, step))
            if value[step] is None and _is_optional(subschema, step) and not (entry and inner.fits(entry)):
                left_out.append(step)
            if result is value:
                result = value.copy()
            result[step] = entry
        for step in left_out:
            result.pop(step, None)
        return result

    def _choose(self, branches: list[Subschema], value: Any, at: KeyPath) -> Any:
        """Convert by the branches of the value's own kind, or else by those that make it a list."""
        if any(branch.fits(value) for branch in branches):
            return value
        likely = [branch for branch in branches if branch.admits(value)]
        likely = likely or [branch for branch in branches if "array" in branch.kinds]
        tried = [(branch, self._mend(branch, value, at)) for branch in likely]
        if len(tried) > 1:
            tried.sort(key=lambda pair: len(self.explainer.problems(*pair)))
        return tried[0][1] if tried else value


def _is_optional(subschema: Subschema, step: str | int) -> bool:
    return step in subschema.properties and step not in subschema.schema.get("required", ())


def with_defaults(subschema: Subschema, value: Any) -> Any:
    """The value with the `default` of every property that it lacks, at any depth."""
    if not isinstance(value, dict | list) or type(value) in subschema.free_types:
        return value
    result: Any = value.copy()
    for step in value if isinstance(value, dict) else range(len(value)):
        for inner in subschema.for_step(step):
            result[step] = with_defaults(inner, result[step])
    if isinstance(value, dict):
        for key, inner in subschema.properties.items():
            if key not in value:
                result.update(_default_entry(key, inner))
    fitting = (next((each for each in branches if each.fits(result)), None) for branches in subschema.choices)
    for part in [*subschema.parts_for(result), *filter(None, fitting)]:
        result = with_defaults(part, result)
    return result


def _default_entry(key: str, subschema: Subschema) -> dict[str, Any]:
    """A default that does not fit, such as null for text, only says that the property is optional."""
    for each in (subschema, *subschema.parts):
        if "default" in each.schema:
            default = with_defaults(subschema, copy_value(each.schema["default"]))
            return {key: default} if subschema.fits(default) else {}
    return {}
