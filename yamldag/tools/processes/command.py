"""What to start, how it is started, and what a failure to start means."""

import errno
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yamldag.core.errors import CallError, TransientError
from yamldag.tools.processes.trees import MARK_VARIABLE
from yamldag.tools.processes.watchdog import Watchdog

# Without --norc, a bash that finds itself under sshd reads the user's start-up files.
BASH = ("bash", "--norc", "-euo", "pipefail", "-c")
INHERIT_ERREXIT = "shopt -s inherit_errexit 2>&- || :; "
# Linux takes 128 KiB for one argument, and a character is up to four bytes.
LONGEST_INLINE_SCRIPT = 30_000
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

Process = subprocess.Popen[bytes]


@dataclass(frozen=True, slots=True)
class Script:
    """Code for bash, and shell variables that it sees but its children do not."""

    code: str
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Command:
    program: Script | Sequence[str]
    folder: Path
    env: Mapping[str, str]
    # Bytes to feed it, or a descriptor that stays the caller's.
    stdin: Iterable[bytes] | int | None = None


def start(command: Command, streams: tuple[int, int, int], watchdog: Watchdog, mark: str) -> Process:
    """Start a process in a session of its own, known to the watchdog."""
    stdin, stdout, stderr = streams
    setting: dict[str, Any] = {"stdin": stdin, "stdout": stdout, "stderr": stderr, "cwd": command.folder}
    setting["start_new_session"] = True
    program, env = command.program, {**command.env, MARK_VARIABLE: mark}
    if not isinstance(program, Script):
        process = Process(program, env=env, **setting)
        watchdog.watch(process.pid, mark)
        return process
    with ExitStack() as files:
        code, passed = program.code, [watchdog.descriptor]
        if len(code) > LONGEST_INLINE_SCRIPT:
            passed.append(_file_holding(code, files))
            code = _code_that_runs_file(passed[-1])
        # The prelude shares the script's first line, so that bash's line numbers stay right.
        argv = [*BASH, _prelude(program, watchdog) + code]
        return Process(argv, executable=watchdog.bash, env={**env, **program.variables}, pass_fds=passed, **setting)


def _prelude(script: Script, watchdog: Watchdog) -> str:
    hide = f"export -n {' '.join(script.variables)}; " if script.variables else ""
    return f"{watchdog.enrolment}; {hide}{INHERIT_ERREXIT}"


def _file_holding(code: str, files: ExitStack) -> int:
    import tempfile

    if "\0" in code:
        raise ValueError("embedded null byte")
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(os.fsencode(code) + b"\0")
    file.seek(0)
    return file.fileno()


def _code_that_runs_file(descriptor: int) -> str:
    return f"IFS= read -rd '' __code <&{descriptor}; exec {descriptor}<&-; eval \"unset __code; $__code\""


def start_failure(error: OSError | ValueError, command: Command) -> CallError:
    name = "bash" if isinstance(command.program, Script) else command.program[0]
    if isinstance(error, UnicodeError):
        return CallError("args", f"can't start '{name}': an argument or variable is not valid Unicode text")
    if not isinstance(error, OSError):
        return CallError("args", f"can't start '{name}': {error} in an argument or variable; pass data through stdin")
    if error.errno == errno.E2BIG:
        cause = "a value is too large for a command line or the environment"
        return CallError("args", f"can't start '{name}': {cause}; pass it through stdin instead")
    if error.errno in SHORTAGES:
        return TransientError(f"can't start '{name}': {_cause(error)}; lower the concurrency or raise the ulimit")
    if error.filename == command.folder:
        return CallError("args", f"can't work in the folder {command.folder}: {_cause(error)}; create it or fix cwd")
    name = error.filename or name
    # The codes are those that a shell gives.
    if error.errno == errno.ENOENT:
        fix = "give each argument as an item of its own" if " " in name else "check its name, its #! line and PATH"
        return CallError("exit", f"can't start '{name}': command not found; {fix}", code=127)
    return CallError("exit", f"can't start '{name}': {_cause(error)}; check that it is an executable program", code=126)


def _cause(error: OSError) -> str:
    return str(error.strerror or error).lower()
