"""The `shell` tool: a bash script, or a program and its arguments."""

import codecs
import signal
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.spool import Spool
from yamldag.core.tool import Args, Context, Stream
from yamldag.core.values import Blob, Bound, to_text
from yamldag.tools.processes import Command, Script, supervising

TAIL_CHARACTERS = 2000
# Secrets are masked in this much of standard error before the tail is cut from it.
WINDOW_CHARACTERS = 128 * 1024
Decoder = codecs.getincrementaldecoder("utf-8")


async def call(args: Args, context: Context) -> Any:
    folder = context.folder / args["cwd"] if args.get("cwd") else context.folder
    command = Command(_program(args["run"]), folder, context.env, _input(args["stdin"]) if "stdin" in args else None)
    supervisor = await context.shared(supervising)
    capture = _Capture(context)
    try:
        status = await supervisor.run(command, capture.on_stdout, capture.on_stderr)
    finally:
        capture.flush()
    code = status if status >= 0 else 128 - status
    if code not in args["expect"]:
        cause = f"exit {code}" if status >= 0 else f"exit {code} ({_signal_name(-status)})"
        tail = capture.error_tail()
        # A shell reports a child's death by a signal as 128 plus the signal's number.
        was_killed = status < 0 or (128 < code < 128 + signal.NSIG and code != 128 + signal.SIGPIPE)
        raise CallError("exit", f"{cause}: {tail}" if tail else cause, code=code, maybe_done=was_killed)
    return capture.output.finish(text=True, trim_newlines=True)


def _program(run: str | list[str]) -> Script | list[str]:
    if isinstance(run, Bound):
        return Script(run.data["code"], run.data["values"])
    if isinstance(run, str):
        return Script(run)
    if not run or not run[0]:
        raise CallError("args", "run names no program; make the program the list's first item")
    return run


def _input(value: Any) -> Iterable[bytes]:
    if isinstance(value, Blob):
        return value.chunks()
    if isinstance(value, bytes):
        return [value]
    try:
        return [b"null" if value is None else to_text(value).encode()]
    except ValueError as error:
        raise CallError("args", f"can't write stdin: {error}") from None


def _signal_name(number: int) -> str:
    return next((f"ended by {known.name}" for known in signal.Signals if known == number), f"ended by signal {number}")


class _Capture:
    """Logs both streams, and keeps all of standard output and the end of standard error."""

    def __init__(self, context: Context) -> None:
        self.output = Spool()
        self._context = context
        self._errors = ""
        self._decoders: dict[Stream, codecs.IncrementalDecoder] = {
            "stdout": Decoder("replace"),
            "stderr": Decoder("replace"),
        }

    def on_stdout(self, data: bytes) -> None:
        self.output.write(data)
        self._log("stdout", data)

    def on_stderr(self, data: bytes) -> None:
        self._log("stderr", data)

    def flush(self) -> None:
        for stream in self._decoders:
            self._log(stream, b"", final=True)

    def error_tail(self) -> str:
        masked = self._context.mask(self._errors)
        if len(self._errors) > WINDOW_CHARACTERS:
            # The window may open inside a secret. What a later opening masks alike is clear of that.
            later = self._context.mask(self._errors[WINDOW_CHARACTERS // 2 :])
            from_the_end = zip(reversed(masked), reversed(later), strict=False)
            masked = "".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], from_the_end))[::-1]
        return masked.strip()[-TAIL_CHARACTERS:]

    def _log(self, stream: Stream, data: bytes, final: bool = False) -> None:
        if not (text := self._decoders[stream].decode(data, final)):
            return
        self._context.log(stream, text)
        if stream == "stderr":
            self._errors += text
            if len(self._errors) > 2 * WINDOW_CHARACTERS:
                self._errors = self._errors[-WINDOW_CHARACTERS - 1 :]
