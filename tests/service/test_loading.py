import datetime
from pathlib import Path

import pytest

import yamldag

ECHO = {
    "inputs": {"day": {"type": "string", "format": "date"}},
    "nodes": {"a": {"tool": "value", "args": {"value": ["$<inputs.day>"]}}},
    "outputs": {"days": "$<a.output>"},
}


def test_a_mapping_loads_and_takes_python_values_as_inputs(project):
    report = yamldag.load(ECHO).run(inputs={"day": datetime.date(2027, 1, 2)})
    assert (report.status, report.outputs) == ("succeeded", {"days": ["2027-01-02"]})
    assert report.to_dict()["outputs"] == report.outputs and "succeeded" in report.brief()


def test_a_mappings_project_is_the_working_directorys(project):
    project.write("yamldag.yaml", "tools: {one: {tool: value, args: {value: 1}}}")
    assert yamldag.load({"nodes": {"a": {"tool": "one"}}}).run().nodes["a"].output == 1


@pytest.mark.parametrize("source", ["gone.yaml", Path(), {"nodes": {"a": {"tool": "nope"}}}, {"nodes": {1: object()}}])
def test_load_refuses_with_diagnostics(project, source):
    with pytest.raises(yamldag.InvalidWorkflow) as refusal:
        yamldag.load(source)
    assert refusal.value.diagnostics[0].message in str(refusal.value)


@pytest.mark.parametrize("inputs", [{}, {"day": "soon"}, {"day": float("nan")}, {"day": "2027-01-02", "dya": 1}])
def test_wrong_inputs_are_refused(project, inputs):
    with pytest.raises(yamldag.InvalidWorkflow, match="input"):
        yamldag.load(ECHO).run(inputs=inputs)


def test_changing_a_report_or_the_source_changes_no_later_run(project):
    source = {"inputs": {"d": {"default": [1]}}, "nodes": {"a": {"tool": "value", "args": {"value": [1]}}}}
    workflow = yamldag.load({**source, "outputs": {"d": "$<inputs.d>", "a": "$<a.output>", "c": [1]}})
    source["nodes"]["a"]["args"]["value"].append("source")
    first = workflow.run()
    for value in (*first.outputs.values(), first.nodes["a"].output):
        value.append("report")
    assert workflow.run().outputs == {"d": [1], "a": [1], "c": [1]}


def test_a_tool_cant_change_what_another_node_sees(project):
    @yamldag.tool()
    def spoil(rows: list) -> int:
        rows.clear()
        return 0

    workflow = """
        nodes:
          a: {tool: value, args: {value: [1]}}
          b: {tool: spoil, args: {rows: $<a.output>}}
          c: {tool: value, args: {value: $<a.output>}, needs: b}
    """
    assert project.run(workflow, tools=[spoil]).nodes["c"].output == [1]
