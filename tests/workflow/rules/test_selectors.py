"""Rules that guard nothing."""

import pytest

TOOLS = """
tools:
  send_money: {tags: [payment, personal-data, policy], run: touch paid}
  user: {run: echo one}
  users: {run: echo all}
"""


def write(project, rule, nodes="{pay: {tool: send_money}, who: {tool: user}}"):
    project.write("yamldag.yaml", TOOLS)
    project.write("rules/r.yaml", f"{rule}\nmax_calls: 5\n")
    project.write("w.yaml", f"nodes: {nodes}\n")


@pytest.mark.parametrize(
    ("rule", "meant"),
    [
        ("match: {tags: payments}", "payment"),
        ("match: {tags: Payment}", "payment"),
        ("match: {tags: policies}", "policy"),
        ("match: {tags: [payment, personal_data]}", "personal-data"),
        ("match: {tool: Send-*}", "send_money"),
        ("except: {tool: send-money}", "send_money"),
    ],
)
def test_a_misspelled_selector_stops_the_run(project, rule, meant):
    write(project, rule)
    result = project.cli("run", "w.yaml")
    assert result.code == 2
    assert "rules/r.yaml:1:" in result.err and f"write '{meant}'" in result.err
    assert not (project.root / "paid").exists()


def test_a_tag_in_a_child_workflow_counts(project):
    write(project, "match: {tags: refund}", "{sub: {tool: workflow, args: {file: child.yaml}}}")
    project.write("child.yaml", "nodes: {a: {run: touch paid, tags: refunds}}\n")
    assert "misspelled-selector" in project.cli("validate", "w.yaml").out


@pytest.mark.parametrize("rule", ["match: {tool: users}", "match: {tags: refund}"])
def test_other_rules_that_guard_nothing_are_listed(project, rule):
    write(project, rule)
    result = project.cli("validate", "--strict")
    assert (result.code, result.out) == (0, "rules/r.yaml: the rule r matches no node of the checked workflows\n")


def test_a_rule_that_guards_any_checked_workflow_is_not_listed(project):
    write(project, "match: {tags: [payment, payments]}")
    project.write("other.yaml", "nodes: {a: {run: date}}\n")
    assert project.cli("validate").out == "w.yaml: pay is guarded by r\n"
