import json
from pathlib import Path

import pytest

GOOD = "nodes: {a: {run: echo}}"
CALLER = "nodes: {a: {tool: workflow, args: {file: %s}}}"
HINTED = "# yaml-language-server: $schema=../schemas/%s.schema.json\n"
BROKEN = {
    "swapped.yaml": "ndoes:\n  a:\n    run: echo",
    "capital.YAML": "Nodes:\n  a:\n    run: echo",
    "steps.yaml": "steps:\n  a:\n    run: echo",
    "headless.yaml": "a:\n  tool: http\n  args: {url: x}",
    "refers.yaml": "outputs:\n  a: $<fetch.output>",
    "owned.yaml": "owner: ops\nteam: pay\nnodes:\n  a:\n    command: echo",
    "unclosed.yaml": "nodes: [",
    "argo.yaml": "apiVersion: v1\nnodes:\n  a:\n    run: echo",
    "json.yaml": json.dumps({"name": "x", "nodes": {"a": {"rnu": 1}}}, indent=2),
    "mac.yaml": "name: x\rnodes:\r  a: {rnu: 1}",
    "latin.yaml": "name: café\nnodes: {a: {run: echo}}".encode("latin-1"),
    "wide.yaml": "nodes: {a: {rnu: echo}}".encode("utf-16"),
    "wider.yaml": GOOD.encode("utf-32"),
    "late.yaml": "# " + "x" * 1_100_000 + "\nnodes: {a: {rnu: echo}}",
    ".ci/hidden.yaml": "nodes: {a: {rnu: echo}}",
    "jobs/hinted.yaml": HINTED % "workflow" + "nmae: x",
    "jobs/hinted-rule.yaml": HINTED % "rule" + "dney: x",
    "templates/empty.yaml": "",
    "templates/remark.yaml": "# to do",
    "templates/listed.yaml": "steps:\n  - echo",
    "templates/bare.yaml": "name: x\ndescription: y",
    "templates/deep/syntax.yaml": "title: 'open",
    "templates/empty.test.yaml": "",
    "good.test.yaml": "wrokflow: good.yaml\ncsaes: {}",
    "tests/a.test.yaml": "workflow: gone.yaml",
    "team/rules/typo.yaml": "macth: {tool: http}\ndeny: no",
    "fix.yaml": "ops:\n  - {op: delete, id: a}",
}
FOREIGN = {
    ".github/workflows/ci.yml": "on: push\njobs:\n  a:\n    runs-on: x\n    steps:\n      - run: make",
    "compose.yaml": "services:\n  node:\n    image: node",
    "Taskfile.yml": "version: '3'\ntasks:\n  a:\n    run: once\n    cmds: [echo]",
    "azure/templates/steps.yml": "steps:\n  - script: make",
    "chart/Chart.yaml": "apiVersion: v2\nname: x",
    "chart/templates/all.yaml": '{{- include "x" . }}',
    "chart/tests/pod.test.yaml": "suite: pods\ntests:\n  - it: works",
    "parser.test.yaml": "cases:\n  - input: 1\n    expect: 2",
    "monitoring/rules/alerts.yaml": "groups:\n  - name: x",
    "lint/rules/eval.yaml": "rules:\n  - id: x\n    pattern: eval(...)",
    "app/settings.yaml": "# yaml-language-server: $schema=https://example.com/workflow.schema.json\nport: 1",
    "templates/pod.yaml": "apiVersion: v1\nkind: Pod",
    "templates/two.yaml": "apiVersion: v1\nkind: Pod\nmetadata:\n  labels:\n    run: web\n---\nkind: Service",
    "templates/monday.yaml": "day: 2027-01-04\nsteps: 3",
    "templates/hello.inputs.yaml": "name: world\nnodes: [web1, web2]",
    "templates/hello/hosts.yaml": "- web1\n- web2",
    "empty.yaml": "",
}


@pytest.fixture
def rooted(project):
    project.write("yamldag.yaml", "")
    project.write("good.yaml", GOOD)
    return project


def found_in(project, *paths):
    return [(each["file"], each["code"]) for each in project.cli("validate", *paths, "--format", "json").json]


def test_no_broken_file_is_passed_over(rooted):
    for name, content in BROKEN.items():
        rooted.write(name, content)
    assert {file for file, _ in found_in(rooted)} == set(BROKEN)


def test_other_tools_files_and_inputs_are_passed_over_and_counted(rooted):
    for name, content in FOREIGN.items():
        rooted.write(name, content)
    rooted.write("._good.yaml", b"\0\5\26\7nodes:")
    result = rooted.cli("validate", "--strict")
    assert (result.code, result.out) == (0, "") and f"{len(FOREIGN)} other" in result.err
    assert "found no *.test.yaml" in rooted.cli("test").err


def test_every_file_used_as_a_rule_is_checked_as_one(rooted):
    rooted.write("rules/alerts.yaml", "groups: []")
    assert {file for file, _ in found_in(rooted)} == {"rules/alerts.yaml"}
    rooted.write("yamldag.yaml", "rules: policy")
    rooted.write("policy/cap.yaml", "max_calls: 9")
    assert "1 rule" in rooted.cli("validate").err and found_in(rooted) == []


def test_a_child_is_checked_under_its_caller_even_a_broken_one(project):
    project.write("app/yamldag.yaml", "tools: {greet: {run: echo}}")
    project.write("app/rules/cap.yaml", "max_calls: 9")
    project.write("a/child.yaml", "rules: cap\nnodes: {a: {tool: greet}}")
    project.write("app/w.yaml", CALLER % "../a/child.yaml")
    assert found_in(project) == [] and found_in(project, "a") != []
    project.write("app/w.yaml", "nmae: x\n" + CALLER % "../a/child.yaml")
    assert found_in(project) == [("app/w.yaml", "unknown-key")]


def test_workflows_that_include_each_other_are_reported_once(project):
    project.write("a.yaml", CALLER % "b.yaml")
    project.write("b.yaml", CALLER % "a.yaml")
    assert [code for _, code in found_in(project)] == ["cycle"]


def test_a_file_that_is_reached_several_ways_counts_once(project):
    project.write("templates/w.yaml", GOOD)
    Path("again").symlink_to("templates")
    Path("templates/up").symlink_to("..")
    assert "checked 1 workflow:" in project.cli("validate", ".", "w.yaml", "templates/w.yaml").err


def test_a_linked_folder_is_searched_and_a_dangling_link_is_reported(project):
    project.write("elsewhere/w.yaml", "nodes: {a: {rnu: echo}}")
    Path("app").mkdir()
    Path("app/templates").symlink_to("../elsewhere")
    Path("app/gone.yaml").symlink_to("nowhere")
    assert {file for file, _ in found_in(project, "app")} == {"app/gone.yaml", "app/templates/w.yaml"}
