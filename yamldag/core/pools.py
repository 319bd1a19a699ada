"""Limits that several calls share within one run."""

import math
from typing import NamedTuple


class Pool(NamedTuple):
    """Two workflows of a run share a pool when they give it the same name and limits."""

    name: str
    concurrency: float = math.inf
    # Seconds between starts.
    interval: float = 0.0
