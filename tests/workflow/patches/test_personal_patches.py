"""A person's patch: any tool and any key, under the rules."""

import json

import pytest
from support.patches import add, remove, update

import yamldag

WORKFLOW = """
nodes:
  a: {run: echo a, args: {stdin: in}, locked: true}
  b: {tool: value, args: {value: $<a.output>}}
finally:
  c: {tool: value, args: {value: c}}
"""


@pytest.mark.parametrize(
    ("ops", "outputs"),
    [
        ([update("a", run="cat")], {"a": "in", "b": "in", "c": "c"}),
        ([update("a", args={"run": "cat", "stdin": None}, tool=None)], {"a": "in", "b": "in", "c": "c"}),
        ([update("a", tool="value", args={"value": [None]})], {"a": [None], "b": [None], "c": "c"}),
        ([update("c", run="echo d"), remove("b")], {"a": "a", "c": "d"}),
        ([remove("a"), add("a", run="echo 1", parse="json")], {"a": 1, "b": 1, "c": "c"}),
    ],
)
def test_ops_apply_in_order(project, ops, outputs):
    report = project.run(WORKFLOW, patch={"ops": ops})
    assert {name: node.output for name, node in report.nodes.items()} == outputs


@pytest.mark.parametrize(
    ("op", "why"),
    [
        (remove("a"), "'a'"),
        (remove("z"), "no node 'z'"),
        (add("b", run="true"), "already is a node"),
        (add("b@rule", run="true"), "can't be a node's id"),
        (update("a", needs="b"), "wait for each other"),
        (update("a", retries=1), "retry"),
        ({"op": "add", "id": "z"}, "needs a node"),
        (add("banned", run="true"), "rule no"),
    ],
)
def test_one_bad_op_refuses_the_whole_patch(project, op, why):
    project.write("rules/no.yaml", "match: {id: banned}\ndeny: never")
    with pytest.raises(yamldag.InvalidWorkflow, match=why):
        project.run(WORKFLOW, patch={"ops": [add("first", run="touch ran"), op]})
    assert not (project.root / "ran").exists()


def test_run_and_graph_take_a_patch_file(project):
    project.write("w.yaml", WORKFLOW)
    project.write("p.json", json.dumps({"reason": "more", "ops": [add("d", run="echo $<b.output>")]}))
    graph = project.cli("graph", "w.yaml", "--patch", "p.json", "--format", "json").json
    assert graph["nodes"]["d"] == {"tool": "shell", "needs": ["b"], "origin": "patch"}
    report = project.cli("run", "w.yaml", "--patch", "p.json", "--only", "d", "--json").json
    assert (report["nodes"]["d"]["output"], report["patches"][0]["reason"]) == ("a", "more")


def test_a_mistake_is_shown_in_the_patch_file(project):
    project.write("w.yaml", WORKFLOW)
    project.write("p.yaml", "ops:\n  - op: update\n    id: b\n    node: {needs: zz}\n")
    result = project.cli("run", "w.yaml", "--patch", "p.yaml")
    assert result.code == 2 and "p.yaml:4:19" in result.err


@pytest.mark.parametrize(
    ("op", "edited", "cause", "fix"),
    [
        (update("b", run="exit 1"), WORKFLOW.replace("  b:", "  d:"), "renamed or removed", "restore the id 'b'"),
        (remove("b"), WORKFLOW.replace("  b:", "  d:"), "renamed or removed", "restore the id 'b'"),
        (add("d", run="exit 1"), WORKFLOW.replace("  b:", "  d:"), "added a node with that id", "another id"),
    ],
)
def test_a_reload_explains_a_stored_patch_that_no_longer_applies(project, op, edited, cause, fix):
    run_id = project.run(WORKFLOW, patch={"ops": [op]}).run_id
    with pytest.raises(yamldag.InvalidWorkflow) as refusal:
        project.load(edited).resume(run_id, reload=True)
    [problem] = refusal.value.diagnostics
    assert "a patch stored with this run" in problem.message and cause in problem.message
    assert fix in problem.hint and "without --reload" in problem.hint
    assert project.load(edited).resume(run_id).run_id == run_id


def test_a_reload_follows_a_patch_file_that_was_updated_too(project):
    project.write("w.yaml", WORKFLOW)
    project.write("p.json", json.dumps({"ops": [update("b", args={"value": 1})]}))
    project.cli("run", "w.yaml", "--patch", "p.json")
    project.write("w.yaml", WORKFLOW.replace("  b:", "  d:"))
    refused = project.cli("resume", "last", "--reload")
    assert refused.code == 2 and "update the patch file" in refused.err
    project.write("p.json", json.dumps({"ops": [update("d", args={"value": 1})]}))
    assert project.cli("resume", "last", "--reload").code == 0
