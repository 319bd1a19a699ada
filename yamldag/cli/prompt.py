"""Putting an approval to the person at the terminal, while the rest of the run goes on."""

import asyncio
import os
import sys
import termios
from contextlib import suppress
from typing import TextIO

from yamldag.cli.display.approvals import question_lines
from yamldag.cli.progress import PlainDisplay
from yamldag.cli.terminal import Paint
from yamldag.runtime.approval_broker import Answer, Asker, answer_of
from yamldag.runtime.call.approval import Request
from yamldag.runtime.setup import Options
from yamldag.workflow.loader import Admitted

REPLIES = {"y": True, "yes": True, "n": False, "no": False}
LATER = ("l", "later")


def is_attended(screen: TextIO) -> bool:
    """A job in the background can't read the terminal; trying would stop it."""
    with suppress(OSError, ValueError, AttributeError):
        return screen.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def terminal_asker(display: PlainDisplay, screen: TextIO) -> Asker:
    async def ask(request: Request) -> Answer | None:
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

    async def confirm(before: Admitted, after: Admitted) -> bool:
        from yamldag.cli.display.changes import proposal_text

        with display.held():
            screen.write(f"{proposal_text(before, after)}Run with this change? [y/N] ")
            screen.flush()
            agreed = REPLIES.get((await _read_line()).strip().lower(), False)
        return agreed and (others is None or await others(before, after))

    options.confirm = confirm


def _withdraw(request: Request, screen: TextIO) -> None:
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
