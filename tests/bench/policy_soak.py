"""The rules' property test at length: `python tests/bench/policy_soak.py [--cases 100000] [--first 0]`."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

from measure import scratch_folder

sys.path.insert(0, str(Path(__file__).parent.parent))

from workflow.rules.generated import Case

REPORT_EVERY = 1000


def play(seed):
    with scratch_folder() as folder:
        try:
            books = Case(seed, folder).play()
        except Exception as problem:
            problem.add_note(f"seed {seed}")
            raise
    if books.breaches:
        sys.exit(f"seed {seed}: these calls broke a rule: {books.breaches}")
    return books.tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    tally, began = Counter(), time.perf_counter()
    for count, seed in enumerate(range(options.first, options.first + options.cases), 1):
        tally += play(seed)
        if count % REPORT_EVERY == 0 or count == options.cases:
            seen = ", ".join(f"{number:,} {what}" for what, number in sorted(tally.items()))
            print(f"{count:,} cases in {time.perf_counter() - began:.0f} s, no breach: {seen}", flush=True)


if __name__ == "__main__":
    main()
