"""What an HTTP answer's status and Retry-After mean for a call."""

import re
import time
from email.utils import mktime_tz, parsedate_tz

from yamldag.core.errors import Kind
from yamldag.core.time import LONGEST


def kind_of_status(status: int) -> Kind:
    return "transient" if status in (408, 429) or status >= 500 else "tool"


def retry_after(header: str) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return min(float(header), LONGEST)
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
