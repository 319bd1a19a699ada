"""Finds secrets in the environment and in `.env`, and explains why one is missing."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from yamldag.core.errors import CallError, Refused

CURLY_QUOTED = re.compile(r"[^=]*=\s*[\u2018\u201c\u201e].*[\u2019\u201c\u201d](?:\s+#.*)?\s*")


def find_secrets(names: Iterable[str], root: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the value of each name that has one. The environment overrides `root/.env`; empty counts as unset."""
    found = {name: environ.get(name) for name in names}
    if missing := [name for name, value in found.items() if not value]:
        dotenv = _read_dotenv(root / ".env", missing)
        found |= {name: dotenv.get(name) for name in missing}
    return {name: value for name, value in found.items() if value}


def describe_missing(name: str, root: Path, environ: Mapping[str, str]) -> str:
    """Returns the message for a missing secret. It names a variable that is empty or differs only in case."""
    message = f"the secret {name} is not set"
    for where, variables in (("the environment", environ), (".env", _read_dotenv(root / ".env", [name]))):
        if name in variables and not variables[name]:
            return f"{message}: its value in {where} is empty"
        if other := next((each for each in variables if each != name and each.lower() == name.lower()), None):
            return f"{message}: {where} has {other}, but names are case-sensitive"
    return message


def with_dotenv_hint(error: CallError, root: Path) -> str:
    """Returns the error's message, with a hint if it is about an `env` variable that `.env` defines."""
    with suppress(Refused):
        if (name := error.missing_variable) and name in _read_dotenv(root / ".env", []):
            fix = f"list it under secrets and write secrets.{name}"
            return f"{error.message}; .env has {name}, but only secrets are read from there: {fix}"
    return error.message


def _read_dotenv(path: Path, names: list[str]) -> dict[str, str | None]:
    """Returns all the file's variables. Raises Refused if it, or the line of one of `names`, can't be read."""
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
    found = {binding.key: binding.value for binding in bindings if binding.key}
    lines = {binding.key: binding.original.string for binding in bindings}
    broken = "".join(binding.original.string for binding in bindings if binding.error)
    for name in names:
        if name not in found and name in broken:
            raise Refused(f"can't read the line for {name} in {path}; write {name}=value, and close any quotes")
        if CURLY_QUOTED.fullmatch(lines.get(name, "")):
            fix = "use straight ones; if the curly ones belong to the value, put straight ones around them"
            raise Refused(f"the value of {name} in {path} is in curly quotes; {fix}")
    return found
