"""Reading YAML as people type it, pointing at places in it, and checking values against schemas."""

from yamldag.document.document import Document, Place, TextDocument
from yamldag.document.facet import ALL_KINDS, kind
from yamldag.document.keywords import Mismatch
from yamldag.document.parsing import ParseSetting, format_of, parse_output
from yamldag.document.paths import KeyPath
from yamldag.document.reader import binary_format, parse_document, parse_documents, parse_yaml, read_text
from yamldag.document.scalars import BOOLEAN_TEXT
from yamldag.document.shape import Shape, anchor_paths, format_shape
from yamldag.document.user_schema import check_schema
from yamldag.document.wording import wanted_kinds

__all__ = [
    "ALL_KINDS",
    "BOOLEAN_TEXT",
    "Document",
    "KeyPath",
    "Mismatch",
    "ParseSetting",
    "Place",
    "Shape",
    "TextDocument",
    "anchor_paths",
    "binary_format",
    "check_schema",
    "format_of",
    "format_shape",
    "kind",
    "parse_document",
    "parse_documents",
    "parse_output",
    "parse_yaml",
    "read_text",
    "wanted_kinds",
]
