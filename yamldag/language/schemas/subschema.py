"""One level of a schema, with what conversion and explanation ask of it worked out once."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

from yamldag.core.numbers import Spelled
from yamldag.core.values import Blob, Bound
from yamldag.language.schemas import keywords
from yamldag.language.schemas.keywords import (
    FOR_ANY_KIND,
    FOR_KIND,
    REFERENCES,
    Schema,
    compile_validator,
    plain,
    resolve,
)

KIND_OF_TYPE: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    **dict.fromkeys((Decimal, Spelled), "number"),
    **dict.fromkeys((str, Bound, bytes, Blob), "string"),
    list: "array",
    dict: "object",
}
ALL_KINDS = frozenset(FOR_KIND)
NOTHING: Mapping[str, Any] = {"enum": []}


def kind(value: Any) -> str:
    """The JSON Schema type of a value, or "" if it has none."""
    return KIND_OF_TYPE.get(type(value), "")


class Facet:
    def __init__(self, schema: Schema, root: Schema, known: dict[int, "Facet"] | None = None) -> None:
        self.written = schema
        self.schema: Mapping[str, Any] = schema if isinstance(schema, Mapping) else {} if schema else NOTHING
        self.root = root
        self._known = {} if known is None else known
        self._known[id(schema)] = self
        self._alone: dict[str, Facet] = {}

    def of(self, schema: Schema) -> "Facet":
        """The facet of another part of the same schema."""
        return self._known.get(id(schema)) or Facet(schema, self.root, self._known)

    def fits(self, value: Any) -> bool:
        if type(value) in self.free_types:
            return True
        try:
            return self._is_valid(value)
        except ValueError:
            return self._fits_as_plain(value)

    def _fits_as_plain(self, value: Any) -> bool:
        is_valid = self._is_valid
        try:
            return is_valid(plain(value, self._reads_blobs))
        except ValueError:
            return False

    def passes(self, keyword: str, value: Any) -> bool:
        """Whether a value meets one keyword, taken alone."""
        if keyword not in self._alone:
            self._alone[keyword] = self.of({keyword: self.schema[keyword]})
        return self._alone[keyword].fits(value)

    def admits(self, value: Any) -> bool:
        """Whether the value is of a kind that may fit."""
        is_whole = isinstance(value, Decimal) and value == int(value)
        return kind(value) in self.kinds or (is_whole and "integer" in self.kinds)

    @cached_property
    def _is_valid(self) -> Callable[[Any], bool]:
        return compile_validator(self.schema, self.root)

    @cached_property
    def _reads_blobs(self) -> bool:
        return any(keywords.looks_inside_text(each) for _, each in keywords.every_schema(self.root))

    @cached_property
    def own_kinds(self) -> frozenset[str]:
        """The kinds that `type`, or else `enum` or `const`, allows."""
        schema = self.schema
        if "type" in schema:
            named = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        elif "enum" in schema or "const" in schema:
            named = [kind(member) for member in (schema["enum"] if "enum" in schema else [schema["const"]])]
        else:
            return ALL_KINDS
        return frozenset([*named, "integer"] if "number" in named else named)

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The kinds that may fit, all things considered."""
        of_choices = (frozenset[str]().union(*(branch.kinds for branch in choice)) for choice in self.choices)
        return self.own_kinds.intersection(*(part.kinds for part in self.parts), *of_choices)

    @cached_property
    def free_kinds(self) -> frozenset[str]:
        """The kinds of which every value fits, so that no validator is needed."""
        used = self.schema.keys() - ({"format"} if self.schema.get("format") == "path" else set())
        if not FOR_ANY_KIND.isdisjoint(used):
            return frozenset()
        return frozenset(each for each in self.own_kinds & ALL_KINDS if FOR_KIND[each].isdisjoint(used))

    @cached_property
    def free_types(self) -> frozenset[type]:
        """The Python types of `free_kinds`."""
        return frozenset(each for each, name in KIND_OF_TYPE.items() if name in self.free_kinds)

    @cached_property
    def parts(self) -> list["Facet"]:
        """The other schemas that every value here must fit."""
        targets = [resolve(self.root, self.schema[keyword]) for keyword in REFERENCES if keyword in self.schema]
        return [self.of(schema) for schema in (*targets, *self.schema.get("allOf", ()))]

    @cached_property
    def choices(self) -> list[list["Facet"]]:
        return [list(map(self.of, self.schema[keyword])) for keyword in ("anyOf", "oneOf") if keyword in self.schema]

    def parts_for(self, value: Any) -> list["Facet"]:
        """`parts`, and the schemas whose condition this value meets."""
        schema, parts = self.schema, self.parts
        if "if" in schema:
            parts = [*parts, self.of(schema.get("then" if self.of(schema["if"]).fits(value) else "else", True))]
        if "dependentSchemas" in schema and isinstance(value, dict):
            parts = [*parts, *(self.of(each) for key, each in schema["dependentSchemas"].items() if key in value)]
        return parts

    @cached_property
    def properties(self) -> dict[str, "Facet"]:
        return {key: self.of(each) for key, each in self.schema.get("properties", {}).items()}

    @cached_property
    def _patterns(self) -> list[tuple["Facet", "Facet"]]:
        patterns = self.schema.get("patternProperties", {})
        return [(self.of({"pattern": pattern}), self.of(each)) for pattern, each in patterns.items()]

    def for_step(self, step: str | int) -> list["Facet"]:
        """The schemas of the entry at a key or an index."""
        if isinstance(step, int):
            first = self.schema.get("prefixItems", ())
            return [self.of(first[step] if step < len(first) else self.schema.get("items", True))]
        facets = [facet for pattern, facet in self._patterns if pattern.fits(step)]
        if step in self.properties:
            facets.append(self.properties[step])
        return facets or [self.of(self.schema.get("additionalProperties", True))]

    def misfits(self, value: Any) -> Iterator[tuple[Any, "Facet"]]:
        """The key or index of each entry that does not fit, with the schema that it fails."""
        if isinstance(value, dict | list):
            for step, entry in value.items() if isinstance(value, dict) else enumerate(value):
                for facet in self.for_step(step):
                    if not facet.fits(entry):
                        yield step, facet
