"""Checks locks and shared pools with 20 processes at once, some of them killed: `python tests/bench/locks_soak.py`."""

import sys
import tempfile
from contextlib import closing
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.contention import compete_for_lock, compete_for_pool
from support.project import Project, finish

PROCESSES = 20
ITEMS = 4
INTERVAL = 0.2


def compete_for_rate(project):
    project.write("yamldag.yaml", f"pools: {{api: {{rate: {1 / INTERVAL:g}/s, shared: true}}}}")
    call = "tool: python, args: {call: 'time:time'}"
    project.write("w.yaml", f"nodes: {{a: {{foreach: [1, 2], pool: api, {call}}}}}\noutputs: {{times: $<a.output>}}")
    runs = [project.start("run", "w.yaml", "--json") for _ in range(PROCESSES)]
    times = sorted(time for run in runs for time in finish(run).json["outputs"]["times"])
    gaps = [later - earlier for earlier, later in pairwise(times)]
    print(f"  {len(times)} starts in {times[-1] - times[0]:.2f}s; the shortest gap is {min(gaps):.3f}s")
    # A call begins a little after its turn, once its start is in the journal.
    assert times[-1] - times[0] > INTERVAL * len(gaps) * 0.9


def main():
    checks = {
        "lock": lambda project: compete_for_lock(project, sys.executable, PROCESSES),
        "concurrency": lambda project: compete_for_pool(project, sys.executable, PROCESSES, ITEMS, places=3),
        "rate": compete_for_rate,
    }
    for name, check in checks.items():
        with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as project:
            check(project)
        print(f"{name}: held with {PROCESSES} processes")


if __name__ == "__main__":
    main()
