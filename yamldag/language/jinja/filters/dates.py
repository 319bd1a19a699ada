"""Filters on dates and times, which travel as ISO text."""

import calendar
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from yamldag.core.numbers import is_number
from yamldag.core.values import preview, time_of
from yamldag.language.expressions.errors import Fault
from yamldag.language.jinja.filters.numbers import to_int
from yamldag.language.jinja.operations import Filter, as_number
from yamldag.language.jinja.values import CURRENT, make_room

UNITS = ("years", "months", "weeks", "days", "hours", "minutes", "seconds")
DATE_LENGTH = len("2027-01-02")


class ZonedTime(str):
    """`run.time`, or a time worked out from it in the same expression. Its zone is None for the machine's own."""

    zone: tzinfo | None


def _zoned(moment: datetime, zone: tzinfo | None) -> ZonedTime:
    text = ZonedTime(moment.astimezone(zone).isoformat())
    text.zone = zone
    return text


def _with_zone(value: Any) -> Any:
    """ISO text has an offset and no zone, so `run.time` is recognized by its text."""
    run_time = time_of(CURRENT.get().scope)
    start = run_time.start if run_time else None
    if start is None or start.tzinfo is None or value != start.isoformat(timespec="seconds"):
        return value
    is_local = isinstance(start.tzinfo, timezone) and start.astimezone().utcoffset() == start.utcoffset()
    return _zoned(start.replace(microsecond=0), None if is_local else start.tzinfo)


def _add_in_zone(value: ZonedTime, months: int, days: timedelta, elapsed: timedelta) -> ZonedTime:
    """Days and months keep the time on the clock, while hours, minutes and seconds are time that passes."""
    moment = _moment(value)
    if months or days:
        moment = _add_months(moment.replace(tzinfo=value.zone), months) + days
    return _zoned(datetime.fromtimestamp(moment.timestamp(), UTC) + elapsed, value.zone)


def _moment(value: Any) -> datetime:
    """A number counts seconds since 1970, in UTC."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            return datetime.fromisoformat(value.strip())
        if is_number(value):
            return datetime.fromtimestamp(float(value), UTC)
    raise Fault(f"{preview(value)} is no date or time; write it as 2027-01-02 or 2027-01-02T09:30:00+01:00")


def _add_months(moment: datetime, months: int) -> datetime:
    """A day that the new month lacks becomes its last."""
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))


def date_add(value: Any, /, *unnamed: Any, **amounts: Any) -> str:
    """A date stays a date unless part of a day is added, and any time but `run.time` keeps its offset."""
    if unnamed or amounts.keys() - UNITS:
        raise Fault(f"date_add takes named amounts, as in date_add(days=-1); the units are: {', '.join(UNITS)}")
    months = 12 * to_int(amounts.pop("years", 0)) + to_int(amounts.pop("months", 0))
    days = timedelta(**{unit: float(as_number(amounts.pop(unit, 0))) for unit in ("weeks", "days")})
    elapsed = timedelta(**{unit: float(as_number(amount)) for unit, amount in amounts.items()})
    if isinstance(value := _with_zone(value), ZonedTime):
        whole_days = timedelta(days=int(days / timedelta(days=1)))
        return _add_in_zone(value, months, whole_days, days - whole_days + elapsed)
    moment = _add_months(_moment(value), months) + days + elapsed
    spelling = value.strip() if isinstance(value, str) else moment.isoformat()
    if len(spelling) <= DATE_LENGTH and moment.time() == time.min:
        return moment.date().isoformat()
    return moment.isoformat().replace("+00:00", "Z") if spelling.endswith("Z") else moment.isoformat()


def strftime(value: Any, format: str) -> str:
    text = _moment(value).strftime(format)
    make_room(len(text))
    return text


FILTERS: dict[str, Filter] = {"date_add": date_add, "strftime": strftime}
