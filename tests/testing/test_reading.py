import json

import pytest

from yamldag.core.files import shipped
from yamldag.service.loading import toolbox
from yamldag.testing import check_test_file
from yamldag.workflow.project import ProjectCache

WORKFLOW = """
    inputs: {amount: 1}
    secrets: [TOKEN]
    nodes:
      lookup: {run: touch ran}
      hosts: {foreach: [a], tool: workflow, args: {file: child.yaml}}
    outputs: {total: 1}
"""


@pytest.fixture(autouse=True)
def child(project):
    project.write("child.yaml", "nodes: {install: {run: touch ran}}")


def check(path):
    return check_test_file(path, ProjectCache(toolbox()))


@pytest.mark.parametrize(
    ("case", "word", "hint"),
    [
        ("mocks: {lokup: {output: 1}}", "lokup", "'lookup'"),
        ("mocks: {shel: {output: 1}}", "shel", "'shell'"),
        ("mocks: {email: {output: 1}}", "email", "lookup"),
        ("mocks: {install: {output: 1}}", "install", "'hosts/install'"),
        ("mocks: {'lookup[0]': {output: 1}}", "lookup[0]", "'lookup'"),
        ("mocks: {lookup@rule: {output: 1}}", "lookup@rule", "lookup"),
        ("mocks: {lookup: 17}", "17", "{output: VALUE}"),
        ("mocks: {lookup: {error: transent}}", "transent", "'transient'"),
        ("mocks: {lookup: [{output: 1}, {output: 1, error: exit}]}", "error", "list"),
        ("mocks: {lookup: {after: soon}}", "soon", "30s"),
        ("expect: {nodes: {lokup: success}}", "lokup", "'lookup'"),
        ("expect: {nodes: {hosts/install: success}}", "hosts/install", "hosts[0]"),
        ("expect: {nodes: {lookup: skiped}}", "skiped", "'skipped'"),
        ("expect: {calls: {lokup: []}}", "lokup", "'lookup'"),
        ("expect: {outputs: {totl: 1}}", "totl", "'total'"),
        ("expect: {that: [lokup.output == 1]}", "lokup", "'lookup'"),
        ("expects: {status: failed}", "expects", "'expect'"),
        ("inputs: {amont: 1}", "amont", "'amount'"),
        ("secrets: {TOKN: x}", "TOKN", "'TOKEN'"),
        ("now: tomorrow", "tomorrow", "2027-01-04"),
    ],
)
def test_a_mistake_is_reported_once_at_its_position(write_case, case, word, hint):
    [found] = check(write_case(WORKFLOW, case))
    assert (found.file, found.line, found.severity) == ("w.test.yaml", 4, "error")
    assert found.source_line[found.column - 1 :].lstrip("'").startswith(word)
    assert hint in found.hint


@pytest.mark.parametrize(
    ("case", "code"),
    [("now: 2027-01-04", "missing-input"), ("inputs: {n: many}", "bad-input"), ("inputs: 3", "wrong-type")],
)
def test_inputs_are_checked_without_a_run(write_case, case, code):
    workflow = "inputs: {n: {type: integer}}\nnodes: {a: {run: touch ran}}"
    assert [(found.file, found.code) for found in check(write_case(workflow, case))] == [("w.test.yaml", code)]


@pytest.mark.parametrize(
    "text",
    ["", "- a", "a: [", "workflow: w.yaml", "cases: {a: {}}", "workflow: w.yaml\ncases: {}", "workflow: [1]\ncases: 3"],
)
def test_a_file_that_is_not_a_test_is_an_error(project, text):
    project.write("w.yaml", WORKFLOW)
    assert {found.severity for found in check(project.write("w.test.yaml", text))} == {"error"}


def test_a_missing_workflow_gets_a_suggestion(project):
    [found] = check(project.write("w.test.yaml", "workflow: chld.yaml\ncases: {a: {}}"))
    assert (found.line, found.code, found.hint) == (1, "missing-file", "did you mean 'child.yaml'?")


def test_the_errors_of_the_workflow_are_given_at_their_own_place(write_case):
    assert [found.file for found in check(write_case("nodes: {a: {tool: nope}}", "now: 2027-01-04"))] == ["w.yaml"]


def test_every_key_of_the_schema_has_a_description():
    schema = json.loads((shipped("schemas") / "test.schema.json").read_text())
    for part in [schema, *schema["$defs"].values()]:
        assert part["description"]
        assert all("description" in each or "$ref" in each for each in part.get("properties", {}).values())
