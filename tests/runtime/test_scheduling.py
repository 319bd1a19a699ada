import pytest

import yamldag


def test_a_slow_sibling_holds_up_no_other_branch(run):
    report = run("""
        nodes:
          slow: {tool: step, args: {name: slow, after: second}}
          first: {tool: step, args: {name: first}}
          second: {tool: step, args: {name: second}, needs: first}
    """)
    assert report.status == "succeeded"


def test_the_longest_remaining_path_goes_first(run, probe):
    run("""
        concurrency: 1
        nodes:
          short: {tool: step, args: {name: short}, estimate: 5s}
          head: {tool: step, args: {name: head}, estimate: 1s}
          tail: {tool: step, args: {name: tail}, estimate: 1m, needs: head}
    """)
    assert probe.started == ["head", "tail", "short"]


@pytest.mark.parametrize(
    ("top", "keys", "peak"),
    [
        ("", "", 16),
        ("concurrency: 3", "", 3),
        ("", ", concurrency: 2", 4),
        ("pools: {p: {concurrency: 5}}", ", pool: p", 5),
        ("pools: {p: {concurrency: 2}}\ndefaults: {pool: p}", "", 2),
    ],
)
def test_limits_are_filled_and_never_passed(run, probe, top, keys, peak):
    loop = f"{{tool: step, args: {{name: x}}, foreach: '$<range(12)>'{keys}}}"
    assert run(f"{top}\nnodes: {{a: {loop}, b: {loop}}}").status == "succeeded"
    assert probe.peak == peak


def test_a_retry_delay_holds_neither_a_slot_nor_a_place_in_its_pool(run, probe):
    run("""
        concurrency: 1
        pools: {p: {concurrency: 1}}
        defaults: {pool: p}
        nodes:
          a: {tool: step, args: {name: a, flaky: 1}, retry: {times: 1, delay: 30ms}, estimate: 1m}
          b: {tool: step, args: {name: b}}
    """)
    assert probe.started == ["a", "b", "a"]


def test_time_in_the_queue_does_not_count_toward_a_timeout(run):
    report = run("""
        concurrency: 1
        nodes:
          a: {tool: sleep, args: {for: 60ms}, estimate: 1m}
          b: {tool: value, args: {value: 1}, timeout: 30ms}
    """)
    assert report.status == "succeeded"


def test_every_attempt_counts_toward_a_rate(run):
    events = []
    workflow = """
        pools: {p: {rate: 50/s}}
        nodes:
          a: {tool: step, foreach: [x, y], args: {name: $<item>, flaky: 1}, pool: p, retry: {times: 1, delay: 1ms}}
    """
    run(workflow, on_event=events.append)
    starts = [event.time for event in events if event.kind == "started"]
    assert len(starts) == 4
    assert all(start >= 0.02 * turn for turn, start in enumerate(starts))


@pytest.mark.parametrize("pooled", ["", ", pool: p"])
def test_nested_loops_and_children_finish_with_one_slot(project, run, probe, pooled):
    project.write("yamldag.yaml", "pools: {p: {concurrency: 1}}")
    project.write("3.yaml", f"nodes: {{a: {{tool: step, args: {{name: x}}, foreach: [1, 2]{pooled}}}}}")
    calls = [f"nodes: {{a: {{tool: workflow, args: {{file: {n}.yaml}}, foreach: [1, 2]{pooled}}}}}" for n in (1, 2, 3)]
    project.write("1.yaml", calls[1])
    project.write("2.yaml", calls[2])
    report = run(calls[0], concurrency=1)
    assert (report.nodes["a[1]/a[0]/a[1]/a[1]"].status, len(probe.ended), probe.peak) == ("success", 16, 1)


def test_importing_a_tool_takes_nothing_from_its_timeout(project, monkeypatch):
    module = "import asyncio, time\ntime.sleep(1.1)\nasync def call(args, context):\n    await asyncio.sleep(0.01)"
    project.write("slow_to_import.py", module)
    monkeypatch.syspath_prepend(project.root)
    tool = yamldag.Tool("slow", "Takes long to import.", "slow_to_import:call")
    assert project.run("nodes:\n  a: {tool: slow, timeout: 1s}", tools=[tool]).status == "succeeded"
