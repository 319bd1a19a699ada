import pytest
from support.project import states

import yamldag

PAY = "nodes: {pay: {tool: pay, args: {amount: 5}}}"
DENY = "match: {tags: payment}\ndeny: not today"


def refusals(shop, path, **options):
    try:
        yamldag.load(path, tools=shop.tools, **options)
    except yamldag.InvalidWorkflow as refusal:
        return [each.code for each in refusal.diagnostics]
    return []


@pytest.mark.parametrize(
    ("file", "in_force"),
    [
        ("p/rules/no.yaml", True),
        ("p/a/rules/deep/no.yml", True),
        ("p/a/b/rules/no.yaml", True),
        ("p/other/rules/no.yaml", False),
        ("p/rules/no.txt", False),
        ("rules/no.yaml", False),
    ],
)
@pytest.mark.parametrize("marker", ["yamldag.yaml", ".git/HEAD"])
def test_rules_come_from_each_folder_up_to_the_root(shop, project, marker, file, in_force):
    (project.root / "yamldag.yaml").unlink()
    project.write(f"p/{marker}", "{}")
    project.write(file, DENY)
    assert refusals(shop, project.write("p/a/b/w.yaml", PAY)) == ["denied"] * in_force


def test_the_config_may_name_other_paths_instead(shop, project):
    shop.rule("no", DENY)
    project.write("policy/cap.yaml", "match: {tags: payment}\nmax_calls: 1")
    for config, codes in [("rules: policy", []), ("rules:", ["denied"]), ("rules: gone", ["missing-file"])]:
        project.write("yamldag.yaml", config)
        assert shop.codes(PAY) == codes


def test_given_paths_add_to_the_projects(shop, project, monkeypatch):
    extra = project.write("extra/no.yaml", DENY)
    assert shop.codes(PAY, rules=["extra", extra, "rules"]) == ["denied"]
    assert shop.codes(PAY, rules="gone") == ["missing-file"]
    monkeypatch.setenv("YAMLDAG_RULES", str(extra))
    assert shop.codes(PAY) == ["denied"]


def test_a_child_is_under_its_callers_rules_and_its_own(shop, project):
    project.write("team/rules/own.yaml", "match: {tags: payment}\ncheck: {tool: step}")
    project.write("team/child.yaml", PAY)
    report = shop.run(
        "nodes: {pay: {tool: pay, args: {amount: 1}}, kid: {tool: workflow, args: {file: team/child.yaml}}}"
    )
    assert {name for name in states(report) if "@" in name} == {"pay@risk", "kid/pay@risk", "kid/pay@own"}


def test_each_document_of_a_file_is_a_rule(shop):
    shop.rule(
        "two", "---\nid: a\nmatch: {tool: pay}\ncheck: {tool: step}\n---\nmatch: {tool: pay}\ncheck: {tool: step}"
    )
    assert set(states(shop.run(PAY))) == {"pay", "pay@risk", "pay@a", "pay@two"}


@pytest.mark.parametrize(
    "text",
    [
        "match: [",
        b"\xff\xfe\xfd",
        "- a list",
        "id: risk\nmatch: {tool: sql}\ndeny: twice",
        "match: {tool: sql}",
        "match: {tag: payment}\ndeny: typo",
        "match: {tags: []}\ndeny: matches nothing",
        "match: {tool: sql}\nwhen: inputs.x\ndeny: reads the workflow",
        "match: {tool: sql}\ncheck: {tool: mine}",
        "match: {tool: sql}\ncheck: {tool: step, on_failure: degrade, fallback: 1}",
        "match: {tool: sql}\ncheck: {tool: risk, args: {amount: 1}, cache: 1h}",
        "match: {tool: sql}\ncheck: {tool: workflow, args: {file: ../w.yaml}}",
        "match: {tool: sql}\nafter: {passes: 'true'}",
        "match: {tool: sql}\nafter: {id: child/ok}",
        "match: {tool: sql}\nset: {tags: x}",
    ],
)
def test_a_bad_rule_stops_even_a_workflow_that_it_does_not_match(shop, text):
    shop.rule("wrong", text)
    problems = shop.problems("tools: {mine: {tool: step}}\nnodes: {a: {tool: step}}")
    assert problems and all(each.severity == "error" and "rules/" in each.file for each in problems)


def test_a_link_to_a_missing_rule_stops_everything(shop, project):
    (project.root / "rules/shared.yaml").symlink_to("moved.yaml")
    assert [each.severity for each in shop.problems(PAY)] == ["error"]


def test_a_linked_folder_of_rules_is_in_force(shop, project):
    (project.root / "rules/shared").symlink_to(project.write("company/no.yaml", DENY).parent)
    assert shop.codes(PAY) == ["denied"]


def test_a_workflow_refuses_to_run_without_the_rules_that_it_names(shop):
    assert shop.codes(f"rules: [risk]\n{PAY}") == []
    shop.drop_rule("risk")
    assert shop.codes(f"rules: [risk]\n{PAY}") == ["missing-rule"]
