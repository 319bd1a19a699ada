BROKEN = """
nodes:
  orders:
    run: touch ran
    timout: 5s
  total:
    run: [echo, "$<order.output>"]
"""


def test_every_problem_is_reported_at_its_position(project):
    project.write("w.yaml", BROKEN)
    result = project.cli("validate", "--format", "json")
    assert (result.code, [(each["line"], each["column"]) for each in result.json]) == (2, [(4, 5), (6, 20)])
    assert set(result.json[0]) == {"file", "line", "column", "severity", "code", "message", "hint"}
    head, source, marker, hint = project.cli("validate", "w.yaml").out.splitlines()[:4]
    assert head.startswith("w.yaml:4:5: error: ") and head.endswith("]") and "timeout" in hint
    assert marker.index("^^^^^^") == source.index("timout")


def test_a_folder_is_searched_and_other_yaml_is_counted(project):
    project.write("compose.yaml", "services: {web: {image: x}}")
    project.write("kind.yaml", "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nnodes:\n- role: worker")
    project.write("latin.yaml", "name: café".encode("latin-1"))
    assert project.cli("validate", "compose.yaml").code == 2
    project.write("deep/er/w.yml", "secrets: [UNSET]\nnodes: {a: {run: [echo, $<secrets.UNSET>]}}")
    result = project.cli("validate")
    assert (result.code, result.out) == (0, "") and "3 other" in result.err


def test_a_workflow_that_is_too_broken_to_read_is_not_passed_over(project):
    project.write("good.yaml", "nodes: {a: {run: echo}}")
    project.write("tabs.yaml", "nodes:\n\ta: {run: echo}")
    project.write("indented.yaml", b"  nodes:\n    a: {rnu: echo}")
    project.write("misspelt.yaml", "name: x\nnode:\n  a: {run: echo}")
    files = {each["file"] for each in project.cli("validate", "--format", "json").json}
    assert files == {"tabs.yaml", "indented.yaml", "misspelt.yaml"}


def test_a_mistake_in_a_shared_file_is_reported_once(project):
    project.write("yamldag.yaml", "tools: {t: {run: echo, timout: 1}}")
    project.write("child.yaml", "nodes: {a: {tool: t, needs: gone}}")
    for name in "ab":
        project.write(f"{name}.yaml", "nodes: {a: {tool: workflow, args: {file: child.yaml}}}")
    found = project.cli("validate", "--format", "json").json
    assert sorted(each["file"] for each in found) == ["child.yaml", "yamldag.yaml"]


def test_nothing_to_check_fails_and_a_warning_fails_only_when_strict(project):
    assert project.cli("validate").code == 2
    project.write("w.yaml", "nodes: {a: {run: echo, fallback: 0}}")
    assert (project.cli("validate").code, project.cli("validate", "--strict").code) == (0, 2)
