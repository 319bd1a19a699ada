import pytest
from support.project import states


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("fail_safe", "failed canceled success success"),
        ("stop", "failed canceled success canceled"),
        ("fail_fast", "failed canceled canceled canceled"),
        ("degrade", "degraded success success success"),
    ],
)
def test_what_a_failure_does_to_the_other_nodes(run, mode, expected):
    report = run(f"""
        nodes:
          bad: {{tool: step, args: {{name: bad, fail: true, beside: begun}}, on_failure: {mode}, fallback: 0}}
          dependant: {{tool: step, args: {{name: dependant}}, needs: bad}}
          begun: {{tool: step, args: {{name: begun, after: bad, hang: {mode == "fail_fast"}}}}}
          later: {{tool: step, args: {{name: later}}, needs: begun}}
    """)
    assert list(states(report).values()) == expected.split()
    assert all("bad" in node.reason for node in report.nodes.values() if node.status == "canceled")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("fail_safe", "failed success success"),
        ("stop", "failed success canceled"),
        ("fail_fast", "failed canceled canceled"),
    ],
)
def test_what_a_failed_item_does_to_the_other_items(run, mode, expected):
    report = run(f"""
        nodes:
          each:
            foreach: [{{name: a, fail: true}}, {{name: b, after: a}}, {{name: c}}]
            concurrency: 2
            on_failure: {mode}
            tool: step
            args:
              name: $<item.name>
              fail: $<item.fail | default(false)>
              after: $<item.after | default('')>
              hang: $<item.name == 'b' and {mode == "fail_fast"}>
        finally:
          seen:
            tool: value
            args:
              value: $<each.results | map(attribute='status')>
    """)
    assert [report.nodes[f"each[{index}]"].status for index in range(3)] == expected.split()
    assert (report.nodes["each"].status, report.nodes["seen"].output) == ("failed", expected.split())


@pytest.mark.parametrize(("mode", "ending"), [("stop", "success"), ("fail_fast", "canceled")])
def test_a_child_that_has_begun_finishes_under_stop_only(project, run, mode, ending):
    project.write("child.yaml", """
        nodes:
          first: {tool: step, args: {name: first, after: bad}}
          second: {tool: step, args: {name: second}, needs: first, foreach: [1, 2]}
        finally:
          tidy: {tool: step, args: {name: tidy}}
    """)  # fmt: skip
    ended = states(run(f"""
        nodes:
          bad: {{tool: step, args: {{name: bad, fail: true, beside: first}}, on_failure: {mode}}}
          sub: {{tool: workflow, args: {{file: child.yaml}}}}
    """))  # fmt: skip
    assert (ended["sub"], ended["sub/second"], ended["sub/tidy"]) == (ending, ending, "success")


@pytest.mark.parametrize("mode", ["stop", "fail_fast"])
def test_a_strike_in_a_child_ends_only_that_child(project, run, mode):
    project.write("child.yaml", f"nodes: {{bad: {{tool: step, args: {{name: bad, fail: true}}, on_failure: {mode}}}}}")
    report = run("""
        nodes:
          sub: {tool: workflow, args: {file: child.yaml}}
          other: {tool: step, args: {name: other, after: bad}}
          later: {tool: step, args: {name: later}, needs: other}
    """)
    assert (report.status, states(report)["sub"], states(report)["later"]) == ("partial_success", "failed", "success")


@pytest.mark.parametrize("limit", ["-j", "item"])
def test_stop_begins_no_further_child_of_a_loop(project, real_run, probe, limit):
    project.write("child.yaml", "nodes: {a: {tool: step, args: {name: a}}, b: {run: exit 1, needs: a}}")
    cap = ", concurrency: 1" if limit == "item" else ""
    workflow = (
        f"nodes: {{s: {{tool: workflow, args: {{file: child.yaml}}, foreach: [1, 2, 3], on_failure: stop{cap}}}}}"
    )
    report = real_run(workflow, concurrency=1 if limit == "-j" else 16)
    assert (report.status, probe.started) == ("failed", ["a"])


def test_fail_fast_ends_a_retry_delay_and_a_poll_interval(run):
    report = run("""
        nodes:
          retrying: {tool: step, args: {name: r, flaky: 9}, retry: {times: 1, delay: 1h}}
          polling: {tool: value, args: {value: 1}, poll: {until: false, every: 1h, for: 2h}}
          bad: {tool: step, args: {name: bad, fail: true, after: r}, on_failure: fail_fast}
    """)
    assert states(report) == {"retrying": "canceled", "polling": "canceled", "bad": "failed"}
    assert not (report.nodes["retrying"].error or {}).get("in_doubt")


def test_a_degraded_node_keeps_its_error_and_its_fallback_may_read_others(real_run):
    report = real_run("""
        nodes:
          a: {run: "echo why >&2; exit 7", on_failure: degrade, fallback: "$<spare.output>"}
          spare: {tool: step, args: {name: spare}}
          b: {tool: value, args: {value: "$<[a.output, a.status, a.error.kind, a.error.code, a.error.in_doubt]>"}}
    """)
    assert report.nodes["b"].output == ["spare", "degraded", "exit", 7, False]
    assert report.nodes["a"].error["message"].endswith("why")
