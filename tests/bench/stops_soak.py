"""Stops a payout at every commit, and its resumes again: `python tests/bench/stops_soak.py [--second 5] [--seed 0]`."""

import argparse
import contextlib
import itertools
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.stops import Payout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--second", type=int, default=5, help="how many second stops follow each first one")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    for confirms, concurrency in itertools.product((True, False), (1, 4)):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            payout, count = Payout(confirms, concurrency), 0
            stops = payout.run_straight()
            for stop in stops:
                later = list(payout.resume_from(stop))
                for second in rng.sample(later, min(options.second, len(later))):
                    payout.resume_from(second)
                    count += 1
        print(f"confirm {confirms}, concurrency {concurrency}: {len(stops)} first and {count} second stops passed")


if __name__ == "__main__":
    main()
