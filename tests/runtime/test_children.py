import pytest

import yamldag

CALL = "nodes: {sub: {tool: workflow, args: {file: parts/child.yaml%s}%s}}"


def test_a_child_takes_inputs_works_in_its_folder_and_gives_its_outputs(project, real_run):
    project.write("parts/note.txt", "beside the child")
    project.write("parts/child.yaml", """
        inputs: {n: {type: integer}, step: 1}
        nodes: {note: {run: cat note.txt}}
        outputs: {sum: $<inputs.n + inputs.step>, note: $<note.output>, id: $<run.id>}
    """)  # fmt: skip
    report = real_run(CALL % (", inputs: {n: '$<1 + 1>'}", ""))
    assert report.nodes["sub"].output == {"sum": 3, "note": "beside the child", "id": report.run_id}
    assert list(report.nodes) == ["sub", "sub/note"]
    assert real_run(CALL % (", inputs: {n: $<run.name>}", "")).nodes["sub"].error["kind"] == "args"


@pytest.mark.parametrize(
    ("child", "keys", "status", "kind"),
    [
        ("nodes: {a: {run: exit 3}, b: {run: 'true'}}", "", "failed", "exit"),
        ("nodes: {a: {run: exit 3, on_failure: degrade, fallback: 0}}", "", "degraded", "exit"),
        ("nodes: {a: {run: 'true'}}\nfinally: {z: {run: exit 3}}", "", "failed", "exit"),
        ("nodes: {a: {run: echo 1, parse: json}}\noutputs: {x: $<a.output.gap>}", "", "failed", "reference"),
        ("nodes: {a: {tool: sleep, args: {for: 1h}}}", ", timeout: 10ms", "failed", "timeout"),
        ("timeout: 10ms\nnodes: {a: {tool: sleep, args: {for: 1h}}}", "", "failed", "timeout"),
        ("nodes: {a: {run: 'true'}}", ", returns: {required: [x]}", "failed", "output"),
    ],
)
def test_trouble_in_a_child_shows_on_its_node(project, real_run, child, keys, status, kind):
    project.write("parts/child.yaml", child)
    node = real_run(CALL % ("", keys)).nodes["sub"]
    assert (node.status, node.error["kind"]) == (status, kind)


def test_a_childs_finally_sees_the_childs_own_status(project, real_run):
    project.write(
        "parts/child.yaml", "nodes: {a: {run: exit 1}}\nfinally: {z: {tool: value, args: {value: $<run.status>}}}"
    )
    assert real_run(CALL % ("", "")).nodes["sub/z"].output == "failed"


def test_a_childs_secret_is_needed_before_anything_starts(project):
    project.write("parts/child.yaml", "secrets: [UNSET_TOKEN]\nnodes: {a: {run: echo $<secrets.UNSET_TOKEN>}}")
    with pytest.raises(yamldag.InvalidWorkflow, match="UNSET_TOKEN"):
        project.run(CALL % ("", ""))


def test_two_children_keep_their_own_pools_of_one_name(project, run, probe):
    for name, size in (("wide", 3), ("narrow", 1)):
        loop = f"{{tool: step, args: {{name: {name}}}, foreach: [1, 2, 3], pool: api}}"
        project.write(f"{name}.yaml", f"pools: {{api: {{concurrency: {size}}}}}\nnodes: {{a: {loop}}}")
    report = run("""
        nodes:
          wide: {tool: workflow, args: {file: wide.yaml}}
          narrow: {tool: workflow, args: {file: narrow.yaml}, needs: wide}
    """)
    assert report.nodes["narrow/a[1]"].start >= report.nodes["narrow/a[0]"].end


def test_a_child_may_use_a_pool_of_its_caller(project, run):
    project.write("child.yaml", "nodes:\n  nap: {tool: sleep, args: {for: 5ms}, pool: api}")
    call = "{foreach: [1, 2], tool: workflow, args: {file: child.yaml}}"
    nodes = run(f"pools: {{api: {{concurrency: 1}}}}\nnodes:\n  a: {call}").nodes
    assert nodes["a[1]/nap"].start >= nodes["a[0]/nap"].end
