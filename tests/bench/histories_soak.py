"""The property test of resume at length: `python tests/bench/histories_soak.py [--histories 20000] [--first 0]`.

It prints each seed that breaks an invariant, and counts of what was generated. `--verbose` prints those histories.
"""

import argparse
import os
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.histories import Violation, play
from support.history_controls import ControlsHistory

REPORT_EVERY = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--controls", action="store_true", help="also generate undo, cancels and the other controls")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    tally, broken, began = Counter(), Counter(), time.perf_counter()
    os.environ["YAMLDAG_KEY"] = os.urandom(32).hex()
    for count, seed in enumerate(range(options.first, options.first + options.histories), 1):
        try:
            tally += play(seed, ControlsHistory if options.controls else None)
        except Violation as violation:
            broken[str(violation).partition(":")[0]] += 1
            told = str(violation) if options.verbose else str(violation).partition("\n")[0][:200]
            print(f"seed {seed}: {told}", flush=True)
        if count % REPORT_EVERY == 0 or count == options.histories:
            seconds = f"{time.perf_counter() - began:.0f} s ({time.process_time():.0f} s of CPU)"
            print(f"{count:,} histories in {seconds}; {broken.total()} broke a promise {dict(broken)}", flush=True)
    for what, number in sorted(tally.items()):
        print(f"{number:>10,}  {what}")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
