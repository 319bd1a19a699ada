"""The stated limits, in one place."""

import math
from typing import NamedTuple

MIB = 1024 * 1024

FILE_BYTES = 32 * MIB
NODES = 200_000
ITEMS = 200_000
NESTING = 100
WORKFLOW_DEPTH = 16
OUTPUT_BYTES = 256 * MIB
# A larger output is kept in a file, and reports show its path.
INLINE_BYTES = MIB
# Work on a value with more characters or parts than these is done in a thread.
LARGE_TEXT = 64 * 1024
LARGE_PARTS = 2000


# Limits that several calls share within one run.


class Pool(NamedTuple):
    """Two workflows of a run share a pool when they give it the same name and limits."""

    name: str
    concurrency: float = math.inf
    # Seconds between starts.
    interval: float = 0.0
