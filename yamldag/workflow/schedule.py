"""`schedule`: its cron text, its zone, and the times that they name."""

import heapq
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from yamldag.core.diagnostics import closest, counted, suggest
from yamldag.language.document.document import Place
from yamldag.workflow import fields
from yamldag.workflow.model import Declaration

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
CRON_HINT = "write minute, hour, day, month and weekday, as in '0 7 * * 1-5'; or @hourly, @daily, @weekly or @monthly"
MINUTE = timedelta(minutes=1)
# Longer than any change of the clocks that is still made.
LONGEST_SHIFT = timedelta(hours=3)


class Schedule(NamedTuple):
    cron: str
    # None for the machine's own.
    zone: tzinfo | None
    catchup: float
    inputs: Mapping[str, Any]

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        """A time on the wall clock that a change skips comes when the gap ends.

        One that a change repeats comes once, unless the schedule runs in every hour of the day.
        """
        last, start = moment.astimezone(UTC), moment.astimezone(self.zone).replace(tzinfo=None, fold=0) - LONGEST_SHIFT
        walls = CronSim(self.cron, start)
        times: Iterator[datetime] = map(self.instant, walls)
        if len(walls.hours) == 24:
            times = heapq.merge(times, (self.instant(wall, fold=1) for wall in CronSim(self.cron, start)))
        for time in times:
            if time > last:
                last = time
                yield time.astimezone(self.zone)

    def instant(self, wall: datetime, fold: int = 0) -> datetime:
        """In UTC, where times compare by when they happen. `fold=1` gives the second of a repeated time."""
        while True:
            time = wall.replace(tzinfo=self.zone, fold=fold).astimezone(UTC)
            if time.astimezone(self.zone).replace(tzinfo=None) == wall:
                return time
            wall += MINUTE


def read_schedule(written: str | Mapping[str, Any], place: Place, inputs: Mapping[str, Declaration]) -> Schedule:
    source: Mapping[str, Any] = {"cron": written} if isinstance(written, str) else written
    return Schedule(
        _cron(source.get("cron", "@daily"), place if isinstance(written, str) else place / "cron"),
        _zone(source["timezone"], place / "timezone") if "timezone" in source else None,
        fields.duration(source["catchup"], place / "catchup") if source.get("catchup", "none") != "none" else 0.0,
        _inputs(source.get("inputs", {}), place, inputs),
    )


def _cron(text: str, place: Place) -> str:
    cron = SHORTHANDS.get(text.strip().lower(), " ".join(text.split()))
    try:
        # Programs disagree on whether a sixth field is the second or the year.
        if (count := len(cron.split())) != 5:
            raise CronSimError(f"it has {counted(count, 'field')}, not 5")
        next(CronSim(cron, datetime(2000, 1, 1)))
    except (CronSimError, ValueError) as problem:
        place.error("bad-cron", f"'{text}' is not a cron schedule: {str(problem).lower()}", CRON_HINT)
    except StopIteration:
        place.error("bad-cron", f"'{text}' names no time that ever comes", CRON_HINT)
    return cron


def _zone(name: str, place: Place) -> tzinfo | None:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = sorted(available_timezones())
        near = next((each for each in known if each.lower().endswith(f"/{name.lower()}")), None) or closest(name, known)
        hint = f"did you mean '{near}'?" if near else "name a region and a city, such as Europe/Oslo, or UTC"
        place.error("bad-timezone", f"unknown time zone '{name}'", hint)
        return None


def _inputs(given: Mapping[str, Any], place: Place, declared: Mapping[str, Declaration]) -> dict[str, Any]:
    inputs = {}
    for name, value in given.items():
        at = place / "inputs" / name
        if name not in declared:
            at.error("unknown-input", f"unknown input '{name}'", suggest(name, declared, "inputs"), key=True)
        elif "$<" in repr(value):
            hint = "give the input a default, which may read run.date and run.time"
            at.error("not-literal", "a schedule's input can't hold a reference", hint)
        elif value is not None:
            inputs[name] = declared[name].validator.conform(value, at)
    missing = [name for name, each in declared.items() if each.default is None and name not in given]
    if missing and declared.keys() >= given.keys():
        hint = "give it a default, or a value under schedule.inputs"
        place.error("missing-input", f"a scheduled run has nobody to give it {' and '.join(missing)}", hint, key=True)
    return inputs
