"""Writes YAML that means the same under our scalar rules and under YAML 1.1."""

import re
import sys
from typing import Any

import yaml

from yamldag.core.values import Spelled
from yamldag.expressions.errors import Fault

# PyYAML quotes what it would misread itself. Other readers also take these for numbers or booleans.
DOUBTFUL = re.compile(r"[-+.0-9]|(?:y|n|yes|no|on|off|true|false|null)\Z", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, bytes):
            raise Fault("it holds bytes, which can't be written as YAML")
        if isinstance(data, str):
            style = '"' if not data.isprintable() else "'" if DOUBTFUL.match(data) else None
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)
        return super().represent_data(float(data) if isinstance(data, Spelled) else data)


def write_yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=sys.maxsize)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text
