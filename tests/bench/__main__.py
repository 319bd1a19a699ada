"""The benchmarks: `make bench`, or `make bench ARGS='startup scale'` for some of them."""

import importlib
import sys
from pathlib import Path

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"there is no benchmark '{name}'; the benchmarks are: {', '.join(NAMES)}")
    module = importlib.import_module(f"bench_{name}")
    print(f"\n{name}: {module.__doc__}", flush=True)
    module.main()
