"""The benchmarks: `make bench`, or `make bench ARGS='startup scale'` for some of them."""

import compileall
import subprocess
import sys
from pathlib import Path

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))

# As an installed package is, even where Python is told to write no bytecode.
compileall.compile_dir(Path(__file__).parents[2] / "yamldag", quiet=1)

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"there is no benchmark '{name}'; the benchmarks are: {', '.join(NAMES)}")
    # A process for each, since a child's peak memory counts what its parent held.
    script = f"import bench_{name} as bench; print('\\n{name}:', bench.__doc__, flush=True); bench.main()"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)
