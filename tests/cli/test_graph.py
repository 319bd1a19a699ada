import pytest

DIAMOND = """
nodes:
  end: {run: [echo, $<left.output>], needs: right-side}
  left: {tool: value, args: {value: $<start.output>}, estimate: 5s}
  right-side: {run: echo, when: start.output == 'x'}
  start: {run: touch ran, estimate: 2}
"""


def test_json_holds_every_edge_the_waves_and_the_times(project):
    project.write("w.yaml", DIAMOND)
    graph = project.cli("graph", "w.yaml", "--format", "json").json
    assert graph["nodes"]["right-side"] == {"tool": "shell", "needs": ["start"], "origin": "template"}
    assert sorted(graph["nodes"]["end"]["needs"]) == ["left", "right-side"]
    assert graph["waves"] == [["start"], ["left", "right-side"], ["end"]]
    assert (graph["critical_path"], graph["work"], graph["span"]) == (["start", "left", "end"], 9, 8)


@pytest.mark.parametrize(
    ("form", "line"), [("text", "start -> left -> end"), ("dot", '"start" -> "right-side";'), ("mermaid", "n3 --> n2")]
)
def test_drawings(project, form, line):
    project.write("w.yaml", DIAMOND)
    assert line in project.cli("graph", "w.yaml", "--format", form).out
