"""Random graphs with random failures, checked against the engine's invariants from the tools' side."""

import asyncio
import random
from collections import Counter

import pytest

import yamldag
from yamldag.core.graph import Graph
from yamldag.runtime.slots import Slots
from yamldag.workflow.model import Pool

JOINS = ["all_succeeded"] * 4 + ["none_failed", "any_succeeded", "any_failed", "always"]
GOOD, BAD = {"success", "degraded"}, {"failed", "canceled"}


def random_nodes(rng, modes):
    nodes = {}
    for number in range(rng.randint(1, 25)):
        node = {
            "tool": "probe",
            "args": {"name": f"n{number}", "turns": rng.randint(0, 4), "fails": rng.random() < 0.2},
            "needs": rng.sample(sorted(nodes), min(len(nodes), rng.randint(0, 3))),
            "join": rng.choice(JOINS),
            "when": rng.random() > 0.1,
            "on_failure": rng.choice(modes),
            "estimate": rng.randint(1, 9),
        }
        nodes[f"n{number}"] = node | ({"pool": "narrow"} if rng.random() < 0.3 else {})
    return dict(rng.sample(sorted(nodes.items()), len(nodes)))


def run_probed(nodes, limit):
    """Returns the report and the tool's own log of starts and ends."""
    trail = []

    @yamldag.tool
    async def probe(name: str, turns: int, fails: bool):
        trail.append(("start", name))
        try:
            for _ in range(turns):
                await asyncio.sleep(0)
        finally:
            trail.append(("end", name))
        if fails:
            raise RuntimeError("planned")

    workflow = yamldag.load({"pools": {"narrow": {"concurrency": 2}}, "nodes": nodes}, tools=[probe])
    return workflow.run(concurrency=limit, journal=False), trail


def expected_state(node, before):
    runs = {
        "all_succeeded": all(state in GOOD for state in before),
        "none_failed": not BAD.intersection(before),
        "any_succeeded": bool(GOOD.intersection(before)),
        "any_failed": bool(BAD.intersection(before)),
        "always": True,
    }
    if not runs[node["join"]]:
        return "canceled" if BAD.intersection(before) else "skipped"
    if not node["when"]:
        return "skipped"
    if node["args"]["fails"]:
        return "degraded" if node["on_failure"] == "degrade" else "failed"
    return "success"


@pytest.mark.parametrize("seed", range(10))
def test_order_limits_and_endings_hold_under_every_failure_mode(project, seed):
    rng = random.Random(seed)
    for _ in range(30):
        nodes, limit = random_nodes(rng, ["fail_safe", "fail_safe", "degrade", "stop", "fail_fast"]), rng.randint(1, 5)
        report, trail = run_probed(nodes, limit)
        assert all(node.status in GOOD | BAD | {"skipped"} for node in report.nodes.values())
        assert max(Counter(trail).values(), default=1) == 1
        called, running, ended = {name for _, name in trail}, set(), set()
        for what, name in trail:
            if what == "start":
                assert called.intersection(nodes[name]["needs"]) <= ended
                running.add(name)
                assert len(running) <= limit
                assert sum("pool" in nodes[each] for each in running) <= 2
            else:
                running.remove(name)
                ended.add(name)
        assert not running


@pytest.mark.parametrize("seed", range(10))
def test_states_follow_the_join_table(project, seed):
    rng = random.Random(seed)
    for _ in range(30):
        nodes = random_nodes(rng, ["fail_safe", "degrade"])
        report, trail = run_probed(nodes, rng.randint(1, 5))
        for name, node in nodes.items():
            wanted = expected_state(node, [report.nodes[each].status for each in node["needs"]])
            assert report.nodes[name].status == wanted
            assert (("start", name) in trail) == (wanted in {"success", "degraded", "failed"})


@pytest.mark.parametrize("seed", range(5))
def test_every_reported_cycle_is_one_and_none_is_missed(seed):
    rng = random.Random(seed)
    for _ in range(200):
        names = [f"n{number}" for number in range(rng.randint(1, 9))]
        needs = {name: rng.sample(names, rng.randint(0, min(2, len(names)))) for name in names}
        graph = Graph(needs)
        cycles = graph.cycles()
        assert bool(cycles) == (len(graph.order) < len(names))
        for cycle in cycles:
            assert cycle[0] == cycle[-1] and len(set(cycle)) == len(cycle) - 1
            assert all(cycle[at] in needs[cycle[at + 1]] for at in range(len(cycle) - 1))


def test_a_long_cycle_needs_no_recursion():
    size = 50_000
    [cycle] = Graph({str(number): [str((number - 1) % size)] for number in range(size)}).cycles()
    assert len(cycle) == size + 1


def test_slots_serve_the_longest_path_first_and_space_a_rate_evenly():
    slots, slow = Slots(2), Pool("slow", interval=10)
    for number, (ticket, pool, rank) in enumerate([("short", None, 1), ("a", slow, 5), ("b", slow, 5)]):
        slots.request(ticket, pool, rank, number)
    assert slots.pop_next(0) == "a"
    slots.take(slow, 0)
    assert slots.pop_next(0) == "short"
    assert (slots.pop_next(9.9), slots.next_opening(), slots.pop_next(10)) == (None, 10, "b")
