"""Chooses the bash that runs a script, and finds the line at which a script failed."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from functools import cache

from yamldag.core.errors import CallError

# Before this version, `set -e` ignores a false [[ ]] or (( )).
STRICT_SINCE = (4, 1)
VERSION_TIMEOUT = 10
# The script's own tracing or traps would be changed by ours, or would replace them.
USES_ERROR_TRAPS = re.compile(r"\bERR\b|errtrace")
USES_DEBUG_TRAPS = re.compile(r"\b(?:DEBUG|RETURN)\b(?!=)|xtrace|functrace|\bset +-[a-z]*x")
# What versions of bash call the source of a script that is given with -c.
OWN_SOURCES = (b"", b"environment", b"main", b"bash")
EXIT = re.compile(r"\bexit\b")


def find_bash(env: Mapping[str, str]) -> str:
    """The first that is new enough on the runner's PATH or the workflow's, which may have none at all."""
    return _find_bash((*os.get_exec_path(), *os.get_exec_path(env)))


@cache
def _find_bash(folders: tuple[str, ...]) -> str:
    paths = [os.path.join(folder, "bash") for folder in folders if os.path.isabs(folder)]
    found = [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)] or ["/bin/bash"]
    if len(set(map(os.path.realpath, found))) == 1:
        return found[0]
    return next((path for path in found if not _old_version(path)), found[0])


@cache
def _old_version(bash: str) -> str | None:
    try:
        done = subprocess.run(
            [bash, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=VERSION_TIMEOUT, check=False
        )
    except (FileNotFoundError, PermissionError, subprocess.TimeoutExpired):
        return None  # Starting the script gives the better message.
    found = re.search(rb"(\d+)\.(\d+)\.\d+", done.stdout)
    return found[0].decode() if found and (int(found[1]), int(found[2])) < STRICT_SINCE else None


def check_version(bash: str, code: str) -> None:
    """Refuse a script that this bash would carry on with after a failed test."""
    if not (("[[" in code or "((" in code) and (version := _old_version(bash))):
        return
    from yamldag.language.shell.grammar import first_assertion

    if line := first_assertion(code):
        raise CallError(
            "args",
            f"{bash} is version {version}, which would carry on after a false [[ ]] or (( )) on line {line} of the "
            "script; put bash 4.1 or later on PATH (on macOS: brew install bash), or add || exit 1 after the test",
        )


def line_traps(code: str, record: str) -> str:
    """Code for the start of a script's first line, which writes to the file `record` where the script fails."""
    # In a sourced file, the line that counts is the outermost call's. bash 3.2 counts lines from 0, hence the base.
    fields = '"$__yamldag_base $LINENO ${BASH_LINENO[*]-}" "${BASH_SOURCE-}"'
    write = f"{{ printf '%s\\n' \"$1\" {fields} >|{shlex.quote(record)}; }} 2>/dev/null || :"
    traps = "__yamldag_base=$LINENO; "
    if not USES_ERROR_TRAPS.search(code):
        on_error = f"{{ case $BASH_SUBSHELL$- in 0*e*) {write.replace('$1', '$?', 1)};; esac; }} 2>/dev/null"
        traps += f"set -E; trap {shlex.quote(on_error)} ERR; "
    if EXIT.search(code) and not USES_DEBUG_TRAPS.search(code):
        on_exit = f"case $BASH_SUBSHELL$BASH_COMMAND in 0exit|'0exit '*) {write.replace('$1', 'exit', 1)};; esac"
        traps += f"set -T; trap {shlex.quote(on_exit)} DEBUG; "
    return traps


def failed_line(code: str, record: bytes, status: int) -> int | None:
    """The number of the line that the traps of `line_traps` recorded."""
    lines = code.rstrip().split("\n")
    try:
        cause, numbers, source = record.split(b"\n")[:3]
        base, own, *callers = map(int, numbers.split())
    except ValueError:
        # No trap fires when the last line is `a && b` or `! a`, and its status becomes the script's.
        is_watched = len(lines) > 1 and not USES_ERROR_TRAPS.search(code) and not re.search(r"\bex(?:it|ec)\b", code)
        return len(lines) if is_watched and re.search(r"&&|^\s*! ", lines[-1]) else None
    number = (callers[-1] if callers and source not in OWN_SOURCES else own) - base + 1
    return number if cause in (b"exit", b"%d" % status) and 1 <= number <= len(lines) else None
