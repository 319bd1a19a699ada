"""What is known of a value before the run. An outline may allow more than the value can be, but never less."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from yamldag.language.expressions.paths import Key
from yamldag.language.schemas.schema import Shape
from yamldag.language.schemas.subschema import ALL_KINDS, kind

# Deeper than any path that people write, and it ends a schema that refers to itself.
DEEPEST = 8


@dataclass(frozen=True, slots=True, eq=False)
class Outline:
    # JSON Schema's types.
    kinds: frozenset[str]
    # Of a mapping: the keys that are named, and whether it can have no other.
    keys: Mapping[str, "Outline"] = field(default_factory=dict)
    closed: bool = False
    # Of a list; None if nothing is known.
    item: "Outline | None" = None
    # Of an envelope, the key that holds the data.
    payload: str | None = None
    # Of a tool's plain text, the node whose `parse` would make a value of it.
    unparsed: str | None = None

    def step(self, key: Key) -> "Outline | None":
        """What lies under a key or an index; None if nothing can."""
        found = []
        if "object" in self.kinds and (str(key) in self.keys or not self.closed):
            found.append(self.keys.get(str(key), ANYTHING))
        if isinstance(key, int):
            found += [self.item or ANYTHING] if "array" in self.kinds else []
            found += [TEXT] if "string" in self.kinds else []
        return either(found) if found else None

    def follow(self, keys: Iterable[Key]) -> tuple["Outline", int]:
        """The outline as far along a path as it leads, and how many steps that is."""
        outline, taken = self, 0
        for key in keys:
            if (inner := outline.step(key)) is None:
                break
            outline, taken = inner, taken + 1
        return outline, taken


ANYTHING = Outline(ALL_KINDS)
SCALARS = {name: Outline(frozenset({name})) for name in ("null", "boolean", "integer", "number", "string")}
TEXT, NULL = SCALARS["string"], SCALARS["null"]


def list_of(item: Outline) -> Outline:
    return Outline(frozenset({"array"}), item=item)


def mapping_of(keys: Mapping[str, Outline], closed: bool = True) -> Outline:
    return Outline(frozenset({"object"}), keys, closed)


def either(outlines: Iterable[Outline]) -> Outline:
    """The outline of a value that has one of these. With none, nothing is known."""
    options = list(dict.fromkeys(outlines))
    if len(options) == 1:
        return options[0]
    if not options or ANYTHING in options:
        return ANYTHING
    mappings = [each for each in options if "object" in each.kinds]
    lists = [each for each in options if "array" in each.kinds]
    return Outline(
        frozenset[str]().union(*(each.kinds for each in options)),
        _merged_keys(mappings),
        all(each.closed for each in mappings),
        either(each.item or ANYTHING for each in lists),
        next((each.payload for each in options if each.payload), None),
        next((each.unparsed for each in options if each.unparsed), None),
    )


def _merged_keys(mappings: list[Outline]) -> dict[str, Outline]:
    holders: dict[str, list[Outline]] = defaultdict(list)
    for mapping in mappings:
        for key in mapping.keys:
            holders[key].append(mapping)
    open_ones = sum(not each.closed for each in mappings)
    # An open mapping that does not name a key may hold anything under it.
    return {
        key: either(each.keys[key] for each in some) if sum(not each.closed for each in some) == open_ones else ANYTHING
        for key, some in holders.items()
    }


def of_written(value: Any) -> Outline:
    """The outline of a value in a file, which may hold references."""
    if isinstance(value, dict):
        return mapping_of({key: of_written(each) for key, each in value.items()})
    if isinstance(value, list):
        return list_of(either(map(of_written, value)))
    # A reference keeps its type only if it is the whole text.
    is_reference = isinstance(value, str) and value.strip().startswith("$<") and value.strip().endswith(">")
    return ANYTHING if is_reference else SCALARS.get(kind(value), ANYTHING)


def of_schema(schema: Any) -> Outline:
    return _SchemaReader(schema).read(schema, 0)


class _SchemaReader:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._read: dict[tuple[int, int], Outline] = {}

    def read(self, schema: Any, depth: int) -> Outline:
        if not isinstance(schema, Mapping) or not schema or depth > DEEPEST:
            return ANYTHING
        if (id(schema), depth) not in self._read:
            self._read[id(schema), depth] = self._level(schema, depth + 1)
        return self._read[id(schema), depth]

    def _level(self, schema: Mapping[str, Any], depth: int) -> Outline:
        """Keywords only narrow a schema, so any that is left out leaves the outline true."""
        shape = Shape(schema, self._root)
        if "properties" not in schema and "items" not in schema and shape.alternatives:
            return either(self.read(each, depth) for each in shape.alternatives)
        # A key that only `required` names is no misspelling of another.
        named = {**dict.fromkeys(schema.get("required", ())), **schema.get("properties", {})}
        return Outline(
            shape.kinds or ALL_KINDS,
            {key: self.read(inner, depth) for key, inner in named.items()},
            closed=schema.get("additionalProperties") is False and "patternProperties" not in schema,
            item=None if "prefixItems" in schema else self.read(schema.get("items"), depth),
        )
