"""Finding secrets in the environment and in `.env`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from yamldag.core.errors import Refused

CURLY_QUOTED = re.compile(r"[^=]*=\s*[\u2018\u201c\u201e].*[\u2019\u201c\u201d](?:\s+#.*)?\s*")


def find_secrets(names: Iterable[str], root: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The value of each name that has one. The environment beats `root/.env`, and an empty value is none."""
    found = {name: environ.get(name) for name in names}
    if missing := [name for name, value in found.items() if not value]:
        found |= _read_dotenv(root / ".env", missing)
    return {name: value for name, value in found.items() if value}


def _read_dotenv(path: Path, names: list[str]) -> dict[str, str | None]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            from dotenv.parser import parse_stream

            bindings = list(parse_stream(file))
    except (FileNotFoundError, IsADirectoryError):  # A folder of that name is a virtual environment.
        return {}
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise Refused(f"can't read {path}: {error.strerror}") from None
    found = {binding.key: binding.value for binding in bindings if binding.key and binding.key in names}
    lines = {binding.key: binding.original.string for binding in bindings}
    broken = "".join(binding.original.string for binding in bindings if binding.error)
    for name in names:
        if name not in found and name in broken:
            raise Refused(f"can't read the line for {name} in {path}; write {name}=value, and close any quotes")
        if CURLY_QUOTED.fullmatch(lines.get(name, "")):
            fix = "use straight ones; if the curly ones belong to the value, put straight ones around them"
            raise Refused(f"the value of {name} in {path} is in curly quotes; {fix}")
    return found
