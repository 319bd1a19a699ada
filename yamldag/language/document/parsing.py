"""The `parse` key: reads a tool's text output as JSON, YAML, lines or CSV."""

from collections.abc import Mapping
from typing import Any

from yamldag.core.json_text import read_json
from yamldag.core.values import kind_of, normalize
from yamldag.language.document.reader import binary_format, parse_yaml
from yamldag.language.document.tables import parse_csv
from yamldag.language.schemas.subschema import JsonSchema

# A format's name, or a mapping from that name to its options.
ParseSetting = str | Mapping[str, Mapping[str, Any]]


def format_of(setting: ParseSetting) -> str:
    return setting if isinstance(setting, str) else next(iter(setting))


def parse_output(setting: ParseSetting, text: Any, schema: JsonSchema | None, strict: bool = True) -> Any:
    """The value of a text, normalized. Raises ValueError with a complete message.

    `schema` gives CSV columns their types. Unless `strict`, a cell that is not of its type stays text.
    """
    form = format_of(setting)
    try:
        text = text.decode() if isinstance(text, bytes) else text
        if not isinstance(text, str):
            raise ValueError(f"it is {kind_of(text)} already, not text; remove parse")
        if form == "csv":
            return parse_csv(text, schema, None if isinstance(setting, str) else setting[form], strict)
        return _lines(text) if form == "lines" else read_json(text) if form == "json" else normalize(parse_yaml(text))
    except UnicodeDecodeError:
        cause, fix = binary_format(text) or ("is not UTF-8 text", "convert it, or give file.read its encoding")
        raise ValueError(f"the output can't be read as {form}: it {cause}; {fix}") from None
    except ValueError as problem:
        raise ValueError(f"the output can't be read as {form}: {problem}") from None


def _lines(text: str) -> list[str]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\r\n")
    return text.split("\n") if text else []
