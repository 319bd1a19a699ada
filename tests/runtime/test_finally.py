import pytest
from support.project import states

FINALLY = """
finally:
  tell: {tool: value, args: {value: "$<[run.status, run.error, a.status]>"}}
  alarm: {tool: step, args: {name: alarm}, join: any_failed}
  cheer: {tool: step, args: {name: cheer}, join: all_succeeded}
  last: {tool: step, args: {name: last}, needs: tell}
"""


@pytest.mark.parametrize(
    ("head", "status", "cause", "state"),
    [
        ("nodes: {a: {tool: step, args: {name: a}}}", "succeeded", None, "success"),
        ("nodes: {a: {tool: step, args: {name: a, fail: true}}}", "failed", "a broke", "failed"),
        ("nodes: {a: {tool: step, args: {name: a, fail: true}, on_failure: stop}}", "failed", "a broke", "failed"),
        ("nodes: {a: {tool: step, args: {name: a, fail: true}, on_failure: fail_fast}}", "failed", "a broke", "failed"),
        ("timeout: 10ms\nnodes: {a: {tool: sleep, args: {for: 1h}}}", "failed", "timeout", "canceled"),
    ],
)
def test_finally_runs_after_any_end_and_sees_it(run, head, status, cause, state):
    report = run(head + FINALLY)
    seen_status, error, seen_state = report.nodes["tell"].output
    assert (report.status, seen_status, seen_state) == (status, status, state)
    assert cause in error if cause else error is None
    expected = ["success", "skipped", "success"] if cause else ["skipped", "success", "success"]
    ended = states(report)
    assert [ended["alarm"], ended["cheer"].replace("canceled", "skipped"), ended["last"]] == expected


def test_the_runs_timeout_does_not_cut_finally(run):
    report = run("""
        timeout: 50ms
        nodes: {a: {tool: sleep, args: {for: 1h}}}
        finally: {z: {tool: sleep, args: {for: 80ms}}}
    """)
    assert states(report) == {"a": "canceled", "z": "success"}


def test_finally_nodes_depend_on_each_other_as_usual(run):
    report = run("""
        nodes: {a: {tool: step, args: {name: a}}}
        finally:
          x: {tool: step, args: {name: x, fail: true}}
          y: {tool: step, args: {name: y}, needs: x}
          z: {tool: step, args: {name: z}, needs: x, join: any_failed}
    """)
    assert states(report) == {"a": "success", "x": "failed", "y": "canceled", "z": "success"}


@pytest.mark.parametrize(
    ("path", "status", "outputs"),
    [("f.output", "succeeded", [("late", "f"), ("early", "a")]), ("f.output[9]", "failed", [("early", "a")])],
)
def test_outputs_may_read_finally(run, path, status, outputs):
    sections = "nodes:\n  a: {tool: step, args: {name: a}}\nfinally:\n  f: {tool: value, args: {value: $<'f'>}}\n"
    report = run(f"{sections}outputs:\n  late: $<{path}>\n  early: $<a.output>")
    assert (report.status, list(report.outputs.items())) == (status, outputs)
