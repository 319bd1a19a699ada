"""A run in the foreground: its display, its signals, and what it prints at the end."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from yamldag.cli.capture import captured_output
from yamldag.cli.display.next_steps import next_steps
from yamldag.cli.process import allow_open_files
from yamldag.cli.progress import PlainDisplay
from yamldag.cli.summary import summary_lines
from yamldag.cli.terminal import Paint, is_terminal, print_json, printable
from yamldag.core.json_text import write_json
from yamldag.report.report import Report
from yamldag.runtime.session import Session

SIGNAL_NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP"}


def conduct(session: Session, as_json: bool, quiet: bool = False) -> int:
    report, paint = watch(session, quiet), Paint(sys.stderr)
    lines = list(summary_lines(report, paint))
    if report.record.nodes and session.options.journal:
        lines += next_steps(report, session.setup.state, {}, paint)
    elif report.status == "waiting":
        lines.append("An approval waits, and with --no-journal there is no way to answer it later.")
    if report.answer and session.admitted.workflow.outputs:  # Standard output is theirs.
        lines.append(printable(report.answer))
    if not (quiet and report.status == "succeeded"):
        with suppress(OSError):
            sys.stderr.write("".join(f"{line}\n" for line in lines))
    if as_json:
        print_json(report.to_dict())
    elif report.answer and not session.admitted.workflow.outputs:
        sys.stdout.write(f"{printable(report.answer)}\n")
    elif session.admitted.workflow.outputs or not quiet:
        _print_outputs(report, len(session.admitted.workflow.outputs))
    return report.exit_code


def watch(session: Session, quiet: bool = False) -> Report:
    allow_open_files(session.options.concurrency or session.admitted.workflow.concurrency)
    return asyncio.run(_watch(session, quiet))


async def _watch(session: Session, quiet: bool) -> Report:
    with captured_output(session) as screen:
        if is_terminal(screen) and not quiet:
            from yamldag.cli.live import LiveDisplay

            display: PlainDisplay = LiveDisplay(session.record, screen)
        else:
            display = PlainDisplay(session.record, screen)
        if not quiet:
            session.listeners.append(display)
        if screen.isatty():
            from yamldag.cli.prompt import confirm_changes, is_attended, terminal_asker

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
            display.say("canceling" + ("; Ctrl-C again skips finally" if session.admitted.workflow.final.nodes else ""))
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
