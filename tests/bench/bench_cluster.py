"""calls on a Dask scheduler and two workers on loopback, against bare Client.submit"""

import sys
from pathlib import Path

from distributed import Client
from measure import median_seconds, row, scratch_folder

import yamldag

sys.path.insert(0, str(Path(__file__).parent.parent))
from support.cluster import Cluster

CALLS = 2000
CPU_BOUND = 8
FUNCTIONS = "def same(x):\n    return x\n\ndef spin(x):\n    return sum(n * n for n in range(6_000_000)) and x\n"


def fan(address, function, count, idempotent):
    node = {"foreach": list(range(count)), "tool": "python", "idempotent": idempotent}
    node["args"] = {"call": f"work.py:{function}", "with": {"x": "$<item>"}}
    workflow = yamldag.load({"nodes": {"each": node}})

    def run():
        assert workflow.run(concurrency=500, executor=address).nodes["each"].output == list(range(count))

    return median_seconds(run, 3)


def main():
    with scratch_folder() as folder, Cluster(folder) as cluster:
        (folder / "work.py").write_text(FUNCTIONS)
        cluster.add_workers("first")
        alone = fan(cluster.address, "spin", CPU_BOUND, True)
        cluster.add_workers("second")
        together = fan(cluster.address, "spin", CPU_BOUND, True)
        row("CPU-bound: one worker, two, ratio", f"{alone:.2f} s", f"{together:.2f} s", f"{together / alone:.2f}")
        with Client(cluster.address) as client:
            bare = median_seconds(lambda: client.gather([client.submit(abs, n, pure=False) for n in range(CALLS)]), 3)
        row("bare Client.submit", f"{CALLS / bare:,.0f} a second")
        for label, idempotent in (("idempotent", True), ("not idempotent", False)):
            seconds = fan(cluster.address, "same", CALLS, idempotent)
            row(f"no-op calls, {label}", f"{CALLS / seconds:,.0f} a second", f"{bare / seconds:.0%} of bare")
