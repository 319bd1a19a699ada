"""References, conditions and templates: what they read, and what they give in a scope."""

from yamldag.expressions.errors import ExpressionError, MissingOutput
from yamldag.expressions.expression import Expression, Part, parse_condition, parse_text
from yamldag.expressions.names import KEYWORDS, RUN_TIME, YAML_READER
from yamldag.expressions.paths import NOTHING, Read, value_at
from yamldag.expressions.template import Template, parse_template

__all__ = [
    "KEYWORDS",
    "NOTHING",
    "RUN_TIME",
    "YAML_READER",
    "Expression",
    "ExpressionError",
    "MissingOutput",
    "Part",
    "Read",
    "Template",
    "parse_condition",
    "parse_template",
    "parse_text",
    "value_at",
]
