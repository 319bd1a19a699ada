"""real workflows' tasks as sleeps on 16 slots, scaled to a 5 s bound; run time over max(work / 16, span)"""

import json
import os
from pathlib import Path
from statistics import geometric_mean

from measure import row, scratch_folder

import yamldag
from yamldag.core.graph import Graph

SLOTS = 16
BOUND = 5.0


def ratio(tasks):
    ids = {task["id"]: f"t{number}" for number, task in enumerate(tasks)}
    seconds = {ids[task["id"]]: task["seconds"] for task in tasks}
    needs = {ids[task["id"]]: [ids[each] for each in task["needs"]] for task in tasks}
    scale = BOUND / max(sum(seconds.values()) / SLOTS, Graph(needs).critical_path(seconds.get)[1])
    nodes = {
        name: {"tool": "sleep", "args": {"for": each * scale}, "estimate": each * scale, "needs": needs[name]}
        for name, each in seconds.items()
    }
    report = yamldag.load({"nodes": nodes}).run(concurrency=SLOTS)
    assert report.status == "succeeded"
    return report.timing.wall / BOUND


def main():
    files = sorted(Path(os.environ["TRACES"]).glob("*.json")) if os.environ.get("TRACES") else []
    if not files:
        return row("skipped: set TRACES to a folder of JSON files, each {tasks: [{id, seconds, needs}]}")
    ratios = []
    for file in files:
        tasks = json.loads(file.read_text())["tasks"]
        with scratch_folder():
            ratios.append(ratio(tasks))
        row(f"{file.stem}, {len(tasks):,} tasks", f"{ratios[-1]:.3f}")
    return row("geometric mean", f"{geometric_mean(ratios):.3f}")
