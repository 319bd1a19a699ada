import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import NoReturn

import click

from yamldag.cli import INTERRUPTED, REFUSED
from yamldag.cli.foreground import SIGNAL_NAMES, conduct
from yamldag.cli.problems import show_diagnostics, show_refusal
from yamldag.core.errors import Refused
from yamldag.report.report import EXIT_CODES
from yamldag.runtime.session import Session
from yamldag.server.claims import claimed, options_for
from yamldag.service.loading import admit_source, toolbox
from yamldag.workflow.loader import Admitted
from yamldag.workflow.schedule import Schedule
from yamldag.workflow.shelf import Shelf

DAY = click.DateTime(["%Y-%m-%d"])
OUTCOMES = {0: "ran", EXIT_CODES["waiting"]: "waiting for approval", EXIT_CODES["partial_success"]: "partly failed"}


@click.command("backfill")
@click.argument("file", type=click.Path())
@click.option("--from", "first", type=DAY, required=True, metavar="DATE", help="The first day, in the schedule's zone.")
@click.option("--to", "last", type=DAY, required=True, metavar="DATE", help="The last day, which is included.")
def command(file: str, first: datetime, last: datetime) -> int:
    """Run, one at a time, each scheduled time on these days that has not run yet."""
    admitted = admit_source(file, Shelf(toolbox()))
    show_diagnostics(admitted.warnings, sys.stderr)
    if not admitted.workflow.schedule:
        raise Refused(f"{file} has no schedule; add one, such as `schedule: '0 7 * * *'`")
    if last < first:
        raise Refused("--to is before --from")
    tally: Counter[str] = Counter()
    for time in _times(admitted.workflow.schedule, first, last):
        with claimed(admitted, time, even_if_skipped=True) as is_ours:
            code = _in_own_process(partial(_run, admitted, time)) if is_ours else None
        if code in (INTERRUPTED, REFUSED):
            return code
        tally["had run before" if code is None else OUTCOMES.get(code, "failed")] += 1
    sys.stderr.write(
        f"backfill: {', '.join(f'{n} {how}' for how, n in tally.items()) or 'no scheduled time on these days'}\n"
    )
    return 1 if tally["failed"] else EXIT_CODES["partial_success"] if tally["partly failed"] else 0


def _times(schedule: Schedule, first: datetime, last: datetime) -> Iterator[datetime]:
    now, end = datetime.now().astimezone(schedule.zone), schedule.instant(last + timedelta(days=1))
    if last.date() == now.date():
        # Up to today means up to now: tonight's run must still happen tonight.
        end = now
    elif last.date() > now.date():
        sys.stderr.write("note: times that are still to come run now, and not again when they come\n")
    return takewhile(lambda time: time < end, schedule.times_after(schedule.instant(first) - timedelta(seconds=1)))


def _run(admitted: Admitted, time: datetime) -> int:
    sys.stderr.write(f"{admitted.workflow.name} for {time.isoformat()}\n")
    return conduct(Session(admitted, options_for(admitted, time, is_late=True)), as_json=False)


def _in_own_process(work: Callable[[], int]) -> int:
    """A run on the command line takes over its process's signals and streams."""
    sys.stderr.flush()
    if not (child := os.fork()):
        _exit_after(work)
    told: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        told.append(number)
        os.kill(child, number)

    before = {
        number: signal.signal(number, pass_on) for number in SIGNAL_NAMES if signal.getsignal(number) != signal.SIG_IGN
    }
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for number, handler in before.items():
        signal.signal(number, handler)
    return INTERRUPTED if told else code


def _exit_after(work: Callable[[], int]) -> NoReturn:
    """It must not return into its parent's code, which would free the parent's claim."""
    code = 1
    try:
        code = work()
        sys.stdout.flush()
    except Refused as refusal:
        show_refusal(refusal)
        code = REFUSED
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stderr.flush()
        os._exit(code)
