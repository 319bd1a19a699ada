"""A run in the foreground: its display, its signals, and what it prints at the end."""

import asyncio
import os
import signal
import sys
import termios
from contextlib import suppress
from typing import Any, TextIO

from yamldag.cli.capture import captured_output
from yamldag.cli.display import PlainDisplay
from yamldag.cli.process import allow_open_files
from yamldag.cli.summary import next_steps, question_lines, summary_lines
from yamldag.cli.terminal import Paint, is_terminal, print_json, printable
from yamldag.core.json_text import write_json
from yamldag.report.report import Report
from yamldag.runtime.approval_broker import Answer, Asker, answer_of
from yamldag.runtime.call.approval import ApprovalRequest
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options
from yamldag.workflow.loader import LoadedWorkflow

SIGNAL_NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP"}


def run_in_foreground(session: Session, as_json: bool, quiet: bool = False) -> int:
    report, paint = watch(session, quiet), Paint(sys.stderr)
    lines = list(summary_lines(report, paint))
    if report.record.nodes and session.options.journal:
        lines += next_steps(report, session.setup.state, {}, paint)
    elif report.status == "waiting":
        lines.append("An approval waits, and with --no-journal there is no way to answer it later.")
    if report.answer and session.loaded.workflow.outputs:  # Standard output is theirs.
        lines.append(printable(report.answer))
    if not (quiet and report.status == "succeeded"):
        with suppress(OSError):
            sys.stderr.write("".join(f"{line}\n" for line in lines))
    if as_json:
        print_json(report.to_dict())
    elif report.answer and not session.loaded.workflow.outputs:
        sys.stdout.write(f"{printable(report.answer)}\n")
    elif session.loaded.workflow.outputs or not quiet:
        _print_outputs(report, len(session.loaded.workflow.outputs))
    return report.exit_code


def watch(session: Session, quiet: bool = False) -> Report:
    allow_open_files(session.options.concurrency or session.loaded.workflow.concurrency)
    return asyncio.run(_watch(session, quiet))


async def _watch(session: Session, quiet: bool) -> Report:
    with captured_output(session) as screen:
        if is_terminal(screen) and not quiet:
            from yamldag.cli.display import LiveDisplay

            display: PlainDisplay = LiveDisplay(session.record, screen)
        else:
            display = PlainDisplay(session.record, screen)
        if not quiet:
            session.listeners.append(display)
        if screen.isatty():
            session.options.asker = terminal_asker(display, screen) if is_attended(screen) else None
            if os.isatty(0):
                confirm_changes(session.options, display, screen)
        _handle_signals(session, display)
        try:
            return await session.run()
        finally:
            display.close()
            # The run is over, and one more Ctrl-C must not cost its report.
            for number in SIGNAL_NAMES:
                asyncio.get_running_loop().remove_signal_handler(number)
                signal.signal(number, signal.SIG_IGN)


def _handle_signals(session: Session, display: PlainDisplay) -> None:
    """The first signal cancels and lets `finally` run. A second Ctrl-C ends that too."""
    loop = asyncio.get_running_loop()
    first_at: list[float] = []

    def on_signal(number: signal.Signals) -> None:
        # A wrapper such as `timeout` or `make` passes on a signal that the terminal has already sent.
        insists = bool(first_at) and number == signal.SIGINT and loop.time() - first_at[0] > 0.2
        if not first_at:
            first_at.append(loop.time())
            display.say("canceling" + ("; Ctrl-C again skips finally" if session.loaded.workflow.final.nodes else ""))
        session.cancel(f"the run was canceled by {SIGNAL_NAMES[number]}", force=insists)

    for number in SIGNAL_NAMES:
        # Under nohup a hang-up is meant to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            loop.add_signal_handler(number, on_signal, number)


def _print_outputs(report: Report, declared: int) -> None:
    outputs = report.outputs
    lone = next(iter(outputs.values()), None) if declared == 1 else None
    if isinstance(lone, str):
        sys.stdout.write(lone if lone.endswith("\n") else f"{lone}\n")
    elif outputs or (not declared and report.record.nodes and not sys.stdout.isatty()):
        print_json({name: _without_bytes(value, report.record.outputs[name][0]) for name, value in outputs.items()})


def _without_bytes(value: Any, shown: Any) -> Any:
    """Large values are printed whole, but JSON can't hold bytes: those stay as the path of their file."""
    try:
        write_json(value)
    except TypeError:
        return shown
    return value


# Putting an approval to the person at the terminal, while the rest of the run goes on.


REPLIES = {"y": True, "yes": True, "n": False, "no": False}
LATER = ("l", "later")


def is_attended(screen: TextIO) -> bool:
    """A job in the background can't read the terminal; trying would stop it."""
    with suppress(OSError, ValueError, AttributeError):
        return screen.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def terminal_asker(display: PlainDisplay, screen: TextIO) -> Asker:
    async def ask(request: ApprovalRequest) -> Answer | None:
        lines = question_lines(request.node, request.message, request.about, Paint(screen))
        # A terminal that has hung up has nobody at it.
        with suppress(OSError), display.held():
            screen.writelines(f"{line}\n" for line in lines)
            try:
                return await _read_answer(screen)
            except asyncio.CancelledError:
                _withdraw(request, screen)
                raise
        return None

    return ask


def confirm_changes(options: Options, display: PlainDisplay, screen: TextIO) -> None:
    """The person sees a model's patch first, before any other confirmation that the options hold."""
    others = options.confirm

    async def confirm(before: LoadedWorkflow, after: LoadedWorkflow) -> bool:
        from yamldag.cli.summary import proposal_text

        with display.held():
            screen.write(f"{proposal_text(before, after)}Run with this change? [y/N] ")
            screen.flush()
            agreed = REPLIES.get((await _read_line()).strip().lower(), False)
        return agreed and (others is None or await others(before, after))

    options.confirm = confirm


def _withdraw(request: ApprovalRequest, screen: TextIO) -> None:
    """What was being typed for this question must not answer the next."""
    with suppress(OSError, termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        screen.write(f"\n  {request.node} no longer needs your answer\n")


async def _read_answer(screen: TextIO) -> Answer | None:
    while True:
        screen.write("  Approve? y(es), n(o) or l(ater), then any comment: ")
        screen.flush()
        line = await _read_line()
        word, _, comment = line.strip().partition(" ")
        if not line or word.lower() in LATER:
            return None
        if word.lower() in REPLIES:
            return answer_of(REPLIES[word.lower()], comment.strip() or None)


async def _read_line() -> str:
    loop, descriptor = asyncio.get_running_loop(), sys.stdin.fileno()
    typed = asyncio.Event()
    loop.add_reader(descriptor, typed.set)
    try:
        await typed.wait()
        return os.read(descriptor, 4096).decode(errors="replace")
    finally:
        loop.remove_reader(descriptor)
