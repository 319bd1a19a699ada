import asyncio
import time

import anyio
import pytest
from support.project import states

import yamldag
from yamldag.core.errors import CallError
from yamldag.runtime.approval_broker import answer_of
from yamldag.runtime.scheduler import TaskScheduler
from yamldag.runtime.session import Session
from yamldag.runtime.tasks import NEXT_CHILD, Task
from yamldag.service.loading import load_source, toolbox
from yamldag.service.runs import run_options
from yamldag.workflow.project import ProjectCache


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


@pytest.mark.parametrize("limit", ["concurrency: 1", "pools: {p: {concurrency: 1}}\ndefaults: {pool: p}"])
@pytest.mark.parametrize(("seconds", "status", "end"), [(2, "success", 12), (4, "failed", 13)])
def test_time_in_the_queue_does_not_count_toward_a_timeout(run, limit, seconds, status, end):
    first = "{tool: sleep, args: {for: 10s}, estimate: 1m}"
    queued = f"{{tool: sleep, args: {{for: {seconds}s}}, timeout: 3s, retry: 0}}"
    node = run(f"{limit}\nnodes: {{a: {first}, b: {queued}}}").nodes["b"]
    assert (node.status, node.start, node.end) == (status, pytest.approx(10), pytest.approx(end))


def test_each_attempt_times_out_at_its_own_deadline(run):
    nodes = {f"n{s}": {"tool": "sleep", "args": {"for": 9}, "timeout": s, "retry": 0} for s in (5, 2, 7)}
    report = run(f"nodes: {nodes}")
    assert [report.nodes[name].end for name in nodes] == pytest.approx([5, 2, 7])


def test_nodes_of_equal_rank_start_in_the_order_written(run, probe):
    nodes = {name: {"tool": "step", "args": {"name": name}} for name in "cab"}
    run(f"nodes: {nodes}", concurrency=1)
    assert probe.started == list("cab")


def test_every_attempt_counts_toward_a_rate(run):
    events = []
    workflow = """
        pools: {p: {rate: 1/s}}
        nodes:
          a: {tool: step, foreach: [x, y], args: {name: $<item>, flaky: 1}, pool: p, retry: {times: 1, delay: 1ms}}
    """
    run(workflow, on_event=events.append)
    assert [event.time for event in events if event.kind == "started"] == pytest.approx([0, 1, 2, 3])


def test_a_stop_comes_before_the_freed_slot_is_used(run, probe):
    report = run("""
        concurrency: 1
        nodes:
          a: {tool: step, args: {name: a, fail: true}, on_failure: stop, estimate: 1m}
          b: {tool: step, args: {name: b}}
    """)
    assert (probe.started, states(report)) == (["a"], {"a": "failed", "b": "canceled"})


def test_a_cancel_ends_a_call_a_retry_delay_and_a_wait_for_a_rate_at_once(run, probe):
    report = run("""
        timeout: 2s
        pools: {p: {rate: 1/m}}
        nodes:
          calling: {tool: step, args: {name: calling, hang: true}, pool: p, estimate: 1m}
          queued: {tool: step, args: {name: queued}, pool: p}
          delayed: {tool: step, args: {name: delayed, flaky: 1}, retry: {times: 1, delay: 30s}}
    """)
    assert (sorted(probe.started), report.record.wall) == (["calling", "delayed"], pytest.approx(2))


def test_cancelling_the_caller_runs_finally_and_waits_for_it(project, probe, on_virtual_time):
    text = """
        nodes: {a: {tool: step, args: {name: a, hang: true}}}
        finally:
          nap: {tool: sleep, args: {for: 5s}}
          z: {tool: step, args: {name: z}, needs: nap}
    """

    async def cancel_twice():
        task = asyncio.create_task(project.load(text, tools=[probe.tool()]).arun())
        for _ in range(2):
            await anyio.sleep(1)
            task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), probe.ended[:], round(anyio.current_time())

    assert on_virtual_time(cancel_twice()) == (True, ["a", "z"], 6)


@pytest.mark.parametrize(("seconds", "status", "end"), [(4, "succeeded", 107), (9, "failed", 110)])
def test_the_runs_timeout_pauses_while_it_waits_only_for_an_approval(project, on_virtual_time, seconds, status, end):
    async def approve_slowly(request):
        await anyio.sleep(100)
        return answer_of(True)

    path = project.write("w.yaml", f"""
        timeout: 10s
        nodes:
          a: {{tool: sleep, args: {{for: 3s}}}}
          gate: {{tool: approval, args: {{message: Continue}}, needs: a}}
          b: {{tool: sleep, args: {{for: {seconds}s}}, needs: gate}}
    """)  # fmt: skip
    session = Session(load_source(path, ProjectCache(toolbox())), run_options(asker=approve_slowly))
    report = on_virtual_time(session.run())
    assert (report.status, report.record.wall) == (status, pytest.approx(end))


def test_a_deadlock_fails_the_task_that_waited_last_and_frees_the_other():
    def wait(scheduler, task, held, wanted):
        try:
            yield from scheduler.wait_for(wanted, task)
        except CallError as error:
            return error.kind
        finally:
            scheduler.notify(held)
        return "resumed"

    def parent(scheduler):
        scheduler.spawn(first, wait(scheduler, first, "x", "y"))
        scheduler.spawn(second, wait(scheduler, second, "y", "x"))
        yield NEXT_CHILD
        yield NEXT_CHILD

    async def main():
        async with anyio.create_task_group() as task_group:
            scheduler = TaskScheduler(task_group, 1)
            scheduler.spawn(root, parent(scheduler))
            scheduler.advance()
            assert scheduler.is_blocked and scheduler.break_deadlock()
            scheduler.advance()
            assert scheduler.finished

    root = Task(None)
    first, second = Task(root), Task(root)
    anyio.run(main)
    assert (first.result, second.result) == ("resumed", "conflict")


def test_a_tool_that_raises_cancelled_error_fails_only_its_node(run):
    async def confused():
        raise asyncio.CancelledError

    report = run("nodes: {a: {tool: confused}, b: {tool: step, args: {name: b}}}", tools=[confused])
    assert states(report) == {"a": "failed", "b": "success"}


def test_tools_that_never_wait_do_not_starve_other_tasks(project):
    async def busy():
        time.sleep(0.002)
        order.append("busy")

    async def tick():
        while True:
            await anyio.sleep(0)
            order.append("tick")

    async def main():
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(tick)
            await workflow.arun(concurrency=1, journal=False)
            task_group.cancel_scope.cancel()

    order = []
    workflow = project.load("nodes: {a: {tool: busy, foreach: '$<range(20)>'}}", tools=[busy])
    anyio.run(main)
    assert "tick" in order[order.index("busy") :][:10]


@pytest.mark.parametrize("pooled", ["", ", pool: p"])
def test_nested_loops_and_children_finish_with_one_slot(project, run, probe, pooled):
    project.write("yamldag.yaml", "pools: {p: {concurrency: 1}}")
    project.write("3.yaml", f"nodes: {{a: {{tool: step, args: {{name: x}}, foreach: [1, 2]{pooled}}}}}")
    calls = [f"nodes: {{a: {{tool: workflow, args: {{file: {n}.yaml}}, foreach: [1, 2]{pooled}}}}}" for n in (1, 2, 3)]
    project.write("1.yaml", calls[1])
    project.write("2.yaml", calls[2])
    report = run(calls[0], concurrency=1)
    assert (report.nodes["a[1]/a[0]/a[1]/a[1]"].status, len(probe.ended), probe.peak) == ("success", 16, 1)


def test_importing_a_tool_takes_nothing_from_its_timeout(project, run, monkeypatch):
    """The import moves the virtual clock past the timeout."""
    project.write("slow_to_import.py", """
        import asyncio
        asyncio.get_running_loop()._now += 5
        async def call(args, context):
            await asyncio.sleep(0.9)
    """)  # fmt: skip
    monkeypatch.syspath_prepend(project.root)
    tool = yamldag.Tool("slow", "Takes long to import.", "slow_to_import:call")
    assert run("nodes:\n  a: {tool: slow, timeout: 1s}", tools=[tool]).status == "succeeded"
