"""A section that is dropped for its mistake takes its names with it. Each use of them would report it again."""

from collections.abc import Iterator

from yamldag.core.diagnostics import closest
from yamldag.language.schemas.schema import format_shape
from yamldag.workflow.drafts import Draft

UNKNOWN_NAME_CODES = {
    "inputs": "unknown-input",
    "secrets": "unknown-secret",
    "pools": "unknown-pool",
    "tools": "unknown-tool",
    "nodes": "unknown-node",
}


def drop_echoes(draft: Draft) -> None:
    if draft.whole:
        return
    codes = {UNKNOWN_NAME_CODES.get(section) for section in _lost_sections(draft) if section}
    found, file = draft.place.found, draft.place.document.name
    found[:] = [each for each in found if each.file != file or each.code not in codes]


def _lost_sections(draft: Draft) -> Iterator[str | None]:
    schema = format_shape("workflow").schema
    assert not isinstance(schema, bool)
    kept = {**draft.source, "nodes": draft.nodes, "finally": draft.final, "tools": draft.tools}
    for key, written in draft.place.document.value.items():
        if written and not kept.get(key) and not key.startswith("x-"):
            yield key if key in schema["properties"] else closest(key, schema["properties"])
