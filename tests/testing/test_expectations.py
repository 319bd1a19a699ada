import pytest

WORKFLOW = """
    inputs: {n: 1}
    secrets: [TOKEN]
    nodes:
      a:
        tool: http
        args:
          url: https://example.com/?key=$<secrets.TOKEN>
          json: {flag: true, rows: [1, 2]}
      each:
        needs: a
        foreach: [1, 2]
        tool: value
        args:
          value: $<item>
    finally:
      tidy-up: {tool: value, args: {value: done}}
    outputs:
      a: $<a.output>
"""


def case(expect, mock="{output: {ok: true, n: 1}}"):
    return f"mocks: {{a: {mock}}}\nexpect: {{{expect}}}"


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        ("status: failed", "status: expected failed, got succeeded"),
        ("nodes: {a: skipped}", "nodes.a: expected skipped, got success"),
        ("nodes: {'each[2]': success}", "nodes.each[2]: expected success, but the run had no such node"),
        ("outputs: {a: {ok: 1, n: 1}}", "outputs.a.ok:\n  expected 1\n  got      true"),
        ("outputs: {a: {ok: true, n: true}}", "outputs.a.n:\n  expected true\n  got      1"),
        ("outputs: {a: {ok: true, n: '1'}}", 'outputs.a.n:\n  expected "1"\n  got      1'),
        ("outputs: {a: {ok: true}}", "outputs.a.n:\n  expected nothing\n  got      1"),
        ("calls: {a: [{body: null}]}", "calls.a[0].body:\n  expected null\n  got      nothing"),
        ("calls: {a: {json: {flag: true, rows: [1]}}}", "calls.a[0].json.rows:\n  expected [1]\n  got      [1, 2]"),
        ("calls: {each: [{}]}", 'calls.each: expected 1 call, got 2\n  {"value": 1}\n  {"value": 2}'),
        ("that: a.output.n > 1", "that: expected true, got false: a.output.n > 1\n  a.output.n is 1"),
    ],
)
def test_a_failure_shows_expected_against_actual(account, expect, said):
    assert account(WORKFLOW, case(expect)) == said


@pytest.mark.parametrize(
    "condition",
    [
        "inputs.n == 1 and outputs.a.ok and run.status == 'succeeded' and run.error is none",
        "tidy-up.output == 'done'",
        "each.results[1].item == 2",
        "nodes['each[1]'].output == 2",
        "$<a.output.n> > 0",
    ],
)
def test_conditions_see_the_whole_run(account, condition):
    assert account(WORKFLOW, case(f'that: ["{condition}"]')) == ""


@pytest.mark.parametrize(("condition", "cause"), [("a.output.n", "boolean"), ("a.output.nope == 1", "nope")])
def test_a_condition_that_cannot_be_judged_fails(account, condition, cause):
    assert cause in account(WORKFLOW, case(f"that: [{condition}]"))


def test_a_failure_shows_the_errors_of_the_nodes(account):
    said = account(WORKFLOW, case("nodes: {each: success}", "{error: {kind: tool, message: no such customer}}"))
    assert said.splitlines() == [
        "nodes.each: expected success, got canceled (a failed)",
        "a failed (tool): no such customer",
    ]


def test_with_no_expectation_the_run_must_succeed(account):
    assert "expected succeeded, got failed" in account(WORKFLOW, "mocks: {a: {error: tool}}")


def test_a_secret_is_compared_whole_and_never_shown(account):
    given = "secrets: {TOKEN: hunter22}\n"
    assert account(WORKFLOW, given + case("calls: {a: [{url: 'https://example.com/?key=hunter22'}]}")) == ""
    said = account(WORKFLOW, given + case("calls: {a: [{url: x}], http: []}, that: [secrets.TOKEN == 'x']"))
    assert said.count("***") == 3
    assert "hunter22" not in said


def test_a_run_without_a_call_is_judged_too(account):
    workflow = "nodes: {a: {when: false, run: touch ran}}\noutputs:\n  a: $<a.output>"
    assert account(workflow, "expect: {outputs: {a: null}, that: [a.status == 'skipped']}") == ""
