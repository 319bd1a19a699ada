"""Filters on dates and times, which travel as ISO text."""

import calendar
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Any

from yamldag.core.values import preview
from yamldag.expressions.errors import Fault
from yamldag.expressions.jinja.budget import make_room
from yamldag.expressions.jinja.filters.borrowing import Filter
from yamldag.expressions.jinja.filters.numbers import as_number, to_int

UNITS = ("years", "months", "weeks", "days", "hours", "minutes", "seconds")
DATE_LENGTH = len("2027-01-02")


def _moment(value: Any) -> datetime:
    """A number counts seconds since 1970, in UTC."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            return datetime.fromisoformat(value.strip())
        if isinstance(value, int | float) and not isinstance(value, bool):
            return datetime.fromtimestamp(value, UTC)
    raise Fault(f"{preview(value)} is no date or time; write it as 2027-01-02 or 2027-01-02T09:30:00+01:00")


def _add_months(moment: datetime, months: int) -> datetime:
    """A day that the new month lacks becomes its last."""
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))


def date_add(value: Any, /, *unnamed: Any, **amounts: Any) -> str:
    """A date stays a date unless part of a day is added, and a time keeps its offset."""
    if unnamed or amounts.keys() - UNITS:
        raise Fault(f"date_add takes named amounts, as in date_add(days=-1); the units are: {', '.join(UNITS)}")
    months = 12 * to_int(amounts.pop("years", 0)) + to_int(amounts.pop("months", 0))
    span = timedelta(**{unit: as_number(amount) for unit, amount in amounts.items()})
    moment = _add_months(_moment(value), months) + span
    spelling = value.strip() if isinstance(value, str) else moment.isoformat()
    if len(spelling) <= DATE_LENGTH and moment.time() == time.min:
        return moment.date().isoformat()
    return moment.isoformat().replace("+00:00", "Z") if spelling.endswith("Z") else moment.isoformat()


def strftime(value: Any, format: str) -> str:
    text = _moment(value).strftime(format)
    make_room(len(text))
    return text


FILTERS: dict[str, Filter] = {"date_add": date_add, "strftime": strftime}
