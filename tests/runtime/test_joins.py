import pytest
from support.project import states

PARENTS = """
nodes:
  ok: {tool: value, args: {value: 1}}
  soft: {tool: assert, args: {that: false}, on_failure: degrade, fallback: 0}
  bad: {tool: assert, args: {that: false}}
  cut: {tool: value, args: {value: 1}, needs: bad}
  off: {tool: value, args: {value: 1}, when: false}
"""
JOINS = ("all_succeeded", "none_failed", "any_succeeded", "any_failed", "always")


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ("ok, soft", "success success success skipped success"),
        ("ok, off", "skipped success success skipped success"),
        ("off", "skipped success skipped skipped success"),
        ("ok, bad", "canceled canceled success success success"),
        ("off, cut", "canceled canceled canceled success success"),
    ],
)
def test_each_join_judges_its_predecessors(run, needs, expected):
    joins = [f"  {join}: {{tool: step, args: {{name: {join}}}, needs: [{needs}], join: {join}}}\n" for join in JOINS]
    report = run(PARENTS + "".join(joins))
    assert [report.nodes[join].status for join in JOINS] == expected.split()


def test_a_join_runs_once_and_only_after_all_its_predecessors(run, probe):
    run("""
        nodes:
          quick: {tool: step, args: {name: quick}}
          slow: {tool: step, args: {name: slow, after: quick}}
          both: {tool: step, args: {name: both}, needs: [quick, slow], join: any_succeeded}
    """)
    assert probe.ended == ["quick", "slow", "both"]


def test_a_canceled_node_names_the_first_cause_and_never_ran(run):
    far = run(PARENTS + "  far: {tool: step, args: {name: far}, needs: cut}").nodes["far"]
    assert (far.status, far.reason, far.attempts, far.start, far.end) == ("canceled", "bad failed", 0, None, None)


@pytest.mark.parametrize(
    ("when", "status"),
    [
        ("a.output.n > 3", "success"),
        ("$<a.output.n> > 5", "skipped"),
        ("a.output.gap is defined", "skipped"),
        ("a.output.text", "failed"),
        ("a.output.n", "failed"),
        ("(a.output | to_json | from_json).gap > 1", "failed"),
    ],
)
def test_when_must_give_a_boolean(run, when, status):
    report = run(f"""
        nodes:
          b:
            tool: step
            args: {{name: b}}
            when: {when}
          a: {{tool: value, args: {{value: {{n: 4, text: "false"}}}}}}
    """)
    assert states(report) == {"a": "success", "b": status}


@pytest.mark.parametrize("parent", ["off", "bad"])
def test_an_output_that_is_not_there_is_an_error_unless_it_has_a_default(run, parent):
    report = run(
        f"{PARENTS}"
        f"  plain: {{tool: value, join: always, args: {{value: '$<{parent}.output>'}}}}\n"
        f"  guarded: {{tool: value, join: always, args: {{value: '$<{parent}.output.x | default(7)>'}}}}\n"
    )
    assert (report.nodes["plain"].error["kind"], report.nodes["guarded"].output) == ("reference", 7)
