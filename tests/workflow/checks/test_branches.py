"""Branches that exclude each other, and the nodes that are skipped with one."""

import pytest

INPUTS = "inputs: {n: 1, m: 2, env: prod, dry-run: false, tags: [a]}\n"


def workflow(first, second, last="{needs: [a2, b], run: date}"):
    return f"""{INPUTS}nodes:
  pre-check: {{run: echo true, parse: json}}
  a:
    when: {first}
    run: date
  a2: {{needs: a, run: date}}
  b:
    when: {second}
    run: date
  last: {last}
"""


def errors(project, text):
    return [each for each in project.problems(text) if each.severity == "error"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("inputs.dry-run", "not inputs.dry-run"),
        ("pre-check.output", "pre-check.output == false"),
        ("inputs.env == 'prod'", "inputs.env != 'prod'"),
        ("inputs.env == 'prod'", "$<'test' == inputs['env']>"),
        ("inputs.env in ['a', 'b']", "inputs.env not in ['b', 'a', 'c']"),
        ("inputs.n > 99.5", "-1 < inputs.n <= 99.5"),
        ("inputs.n >= inputs.m", "inputs.m > inputs.n"),
        ("inputs.tags | length > 0", "inputs.tags | length == 0"),
        ("env.X is defined", "env.X is not defined"),
        ("inputs.n > 1 or inputs.dry-run", "not inputs.dry-run and inputs.n < 0"),
    ],
)
def test_a_node_that_needs_both_is_an_error(project, first, second):
    [error] = errors(project, workflow(first, second))
    assert error.code == "exclusive-branches" and "a and b" in error.message and "join: none_failed" in error.hint
    assert errors(project, workflow(first, second, "{needs: [a2, b], join: none_failed, run: date}")) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("inputs.n >= 5", "inputs.n <= 5"),
        ("inputs.n > 1", "inputs.n < 2"),
        ("inputs.n > 1", "inputs.m <= 1"),
        ("inputs.env != 'a'", "inputs.env != 'b'"),
        ("inputs.env > 'a'", "inputs.env < 'c'"),
        ("inputs.env | lower == 'a'", "inputs.env == 'A'"),
        ("inputs.dry-run or inputs.n > 1", "not inputs.dry-run"),
        ("inputs.n is divisibleby 2", "inputs.n is not divisibleby 3"),
        ("this.key > 'a'", "not this.key > 'a'"),
        ("false", "inputs.dry-run"),
    ],
)
def test_conditions_that_can_both_hold_are_fine(project, first, second):
    assert errors(project, workflow(first, second)) == []


def test_the_summary_names_nodes_skipped_with_a_predecessor(project):
    more = "  alert: {needs: b, join: any_failed, run: date}\n  page: {needs: alert, run: date}\n"
    project.write("w.yaml", workflow("inputs.dry-run", "inputs.n > 0") + more)
    lines = [line for line in project.cli("run", "w.yaml").err.splitlines() if "only because" in line]
    assert [line.lstrip("- ") for line in lines] == [
        "a2, last skipped only because a was skipped",
        "page skipped only because alert was skipped",
    ]
