import pytest

import yamldag

PROJECT = """
tools:
  where:
    run: echo "${WHO:-nobody} $OWN $(basename "$PWD")"
    env: {OWN: tool}
  double:
    params:
      n: {type: integer, minimum: 0}
      times: 2
    run: echo '{"n":' $(( $<params.n> * $<params.times> )) '}'
    parse: json
    output: $<this.output.n>
    returns: {type: integer, maximum: 100}
  flaky: {run: exit 1, retry: {times: 2, delay: 1ms}}
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.write("yamldag.yaml", PROJECT)


def test_params_have_defaults_and_the_result_is_parsed_reshaped_and_checked(real_run):
    report = real_run("""
        tools:
          quadruple: {params: {n: {type: integer}}, tool: double, args: {n: $<params.n>, times: 4}}
        nodes:
          a: {tool: double, args: {n: "3"}}
          b: {tool: quadruple, args: {n: $<a.output>}}
          large: {tool: double, args: {n: 99}}
          negative: {tool: double, args: {n: $<a.output - 7>}}
    """)
    assert [report.nodes[name].output for name in "ab"] == [6, 24]
    assert [report.nodes[name].error["kind"] for name in ("large", "negative")] == ["output", "args"]


def test_a_project_tool_runs_in_the_projects_folder_without_the_workflows_env(project):
    path = project.write("flows/w.yaml", """
        env: {WHO: workflow}
        tools:
          here: {run: 'echo "$WHO $(basename "$PWD")"'}
          wrapped: {tool: where, env: {WHO: wrapper}}
        nodes:
          a: {tool: where, env: {WHO: node, OWN: node}}
          b: {tool: here}
          c: {tool: wrapped}
    """)  # fmt: skip
    outputs = [node.output for node in yamldag.load(path).run().nodes.values()]
    assert outputs == [f"nobody tool {project.root.name}", "workflow flows", f"nobody tool {project.root.name}"]


def test_a_nodes_settings_beat_its_tools(real_run):
    report = real_run("nodes: {a: {tool: flaky}, b: {tool: flaky, retry: 0}}")
    assert [node.attempts for node in report.nodes.values()] == [3, 1]


@pytest.mark.parametrize("name", ["where", "http"])
def test_a_workflow_cant_redefine_a_tool(project, name):
    found = project.problems(f"tools: {{{name}: {{run: echo}}}}\nnodes: {{a: {{run: echo}}}}")
    assert [each.code for each in found] == ["tool-redefined"]
