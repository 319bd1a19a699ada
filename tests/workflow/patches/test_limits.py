"""What a model's patch may and may not do before a run."""

import pytest
from support.patches import add, remove, scripted, update
from support.project import states

import yamldag

WORKFLOW = """
secrets: [KEY]
inputs:
  topic: news
  title: {type: string, default: $<inputs.topic>}
  home: {type: string, default: $<env.HOME>}
  below: {type: string, default: $<inputs.home>/x}
planner: {tools: [read, value, template, http, pay], max_nodes: 3}
nodes:
  free: {tool: read, args: {name: free}, idempotent: true}
  hidden: {tool: read, args: {name: hidden}, sensitive: true}
  far: {tool: value, args: {value: 1}}
  near: {tool: value, args: {value: $<far.output>}}
  fixed: {tool: value, args: {value: $<near.output>}, locked: true}
  data: {tool: value, args: {value: 3}}
  gate: {tool: assert, args: {that: data.output > 1}}
  middle: {tool: value, args: {value: 1}, needs: gate}
  charge: {tool: pay, args: {name: charge}, needs: middle, tags: payment}
  word: {tool: value, args: {value: hi}}
  text: {tool: value, args: {value: hi}, tags: payment}
  script: {run: echo $<word.output>, args: {stdin: $<text.output>}, needs: data}
  host: {tool: value, args: {value: []}}
  fetch:
    tool: http
    foreach: $<host.output>
    args:
      url: $<item>
      headers: {Authorization: $<secrets.KEY>}
  each:
    tool: http
    foreach: []
    args:
      url: $<item>
      headers: {Authorization: $<secrets.KEY>}
finally:
  tidy: {tool: value, args: {value: 1}}
"""


def value(text):
    return {"tool": "value", "args": {"value": text}}


FORBIDDEN = [
    ("not in planner.tools", [add("new", tool="shell", args={"run": "true"})]),
    ("not in planner.tools", [update("free", tool="file.read", args={"path": "x"})]),
    ("not in planner.tools", [add("new", **value(1)), update("new", tool="shell", args={"run": "true"})]),
    ("can't set run", [add("new", run="true")]),
    ("can't set file", [add("new", tool="template", args={"file": "w.yaml"})]),
    *(
        (f"can't set {key}", [update("free", **{key: given})])
        for key, given in {"retry": 3, "tags": ["x"], "locked": False, "idempotent": True, "env": {"A": "b"}}.items()
    ),
    ("marked idempotent", [update("free", tool="pay", args={"name": "x"})]),
    ("may add 3", [add(name, **value(1)) for name in "abcd"]),
    ("may add 3", [update("free", foreach=[1, 2, 3, 4])]),
    ("only its needs", [update("script", args={"stdin": "x"})]),
    ("only its needs", [update("script", when="false")]),
    ("keeps all its needs", [update("script", needs=["free"])]),
    ("under finally", [remove("tidy")]),
    ("is taken", [add("tidy", **value(1))]),
    ("marked locked", [update("fixed", needs=["free"])]),
    ("marked locked", [remove("fixed"), add("fixed", **value(1))]),
    ("reaches a locked node", [update("far", **value(2))]),
    ("guards what follows", [remove("gate"), update("middle", needs=[])]),
    ("keep waiting", [update("middle", needs=[])]),
    ("keep waiting", [update("middle", join="always")]),
    ("keep waiting", [remove("middle"), update("charge", needs=[])]),
    ("keep waiting", [update("charge", join="any_succeeded", needs=["middle", "free"])]),
    ("decides where script goes", [update("word", **value("bye"))]),
    ("decides where fetch goes", [update("host", **value(["elsewhere"]))]),
    ("where it goes", [update("each", args={"url": "$<item>/elsewhere"})]),
    ("where it goes", [update("each", foreach=["elsewhere"])]),
    *(
        ("may not read", [add("new", **value(f"$<{name}>"))])
        for name in ("secrets.KEY", "env.HOME", "env", "hidden.output", "hidden", "inputs.below", "inputs")
    ),
    ("may not read", [add("new", tool="template", args={"text": "{{ env.HOME }}"})]),
    ("may not read", [update("free", when="secrets.KEY > 'm'")]),
    ("no node 'lost'", [add("new", **value(1)), remove("lost")]),
    ("wait for each other", [update("data", needs=["middle"])]),
    ("'text'", [remove("text")]),
]
ALLOWED = [
    [],
    [add("new", **value("$<inputs.title> $<hidden.status>"), description="d", when="true", join="always")],
    [add("new", **value("$<item>"), foreach=[1, 2, 3])],
    [add("new", tool="template", args={"text": "{{ fixed.output }}"})],
    [update("free", **value(1))],
    [update("free", tool=None, retry=None, args={"name": None, "gives": 1})],
    [update("data", **value(4)), update("text", **value("bye"))],
    [update("script", needs=["data", "free"])],
    [remove("script"), remove("free")],
    [remove("middle"), update("charge", needs=["gate"])],
    [update("each", args={"query": {"page": "2"}})],
]


@pytest.fixture
def workflow(project, bank, monkeypatch):
    monkeypatch.setenv("KEY", "a-long-secret")
    return project.load(WORKFLOW, tools=bank.tools)


@pytest.mark.parametrize(("why", "ops"), FORBIDDEN)
def test_a_forbidden_patch_goes_back_twice_and_nothing_runs(workflow, bank, why, ops):
    planner = scripted(ops, ops, ops, [])
    with pytest.raises(yamldag.Refused, match=why):
        workflow.run(ask="do it", planner=planner, journal=False)
    assert [why in str(request.problems) for request in planner.requests] == [False, True, True]
    assert not bank.paid and not bank.reads


@pytest.mark.parametrize("ops", ALLOWED)
def test_an_allowed_patch_runs(workflow, ops):
    report = workflow.run(ask="do it", planner=scripted(ops), journal=False)
    assert (report.status, [patch["trigger"] for patch in report.patches]) == ("succeeded", ["ask"])


@pytest.mark.parametrize(
    ("why", "node", "op"),
    [
        ("only its needs", "{tool: template, args: {file: note.txt}}", update("a", when="false")),
        ("guards what follows", "{tool: workflow, args: {file: child.yaml}}", remove("a")),
        (
            "keep waiting",
            "{tool: read, args: {name: a}, needs: ok, join: any_succeeded}",
            update("a", needs=["ok", "b"]),
        ),
    ],
)
def test_file_templates_locked_children_and_any_joins_are_protected(project, bank, why, node, op):
    project.write("note.txt", "hello")
    project.write("child.yaml", "nodes: {fixed: {tool: value, args: {value: 1}, locked: true}}")
    nodes = f"nodes: {{a: {node}, b: {value(1)}, ok: {{tool: assert, args: {{that: 1 < 2}}}}}}"
    with pytest.raises(yamldag.Refused, match=why):
        project.run(nodes, tools=bank.tools, ask="do it", planner=scripted([op], [op], [op]), journal=False)


def test_a_top_level_key_is_out_of_reach(workflow):
    with pytest.raises(yamldag.Refused, match="planner"):
        workflow.run(ask="do it", planner=lambda request: {"ops": [], "planner": {"tools": "*"}})


def test_only_a_call_that_may_have_effects_takes_the_templates_tags(project, bank, workflow):
    project.write("rules/r.yaml", "match: {tags: payment}\ncheck: {tool: value, args: {value: 1}}")
    planner = scripted([add("more", tool="pay", args={"name": "more"}), add("note", **value(1))])
    report = project.run(WORKFLOW, tools=bank.tools, ask="do it", planner=planner)
    assert ("more@r" in report.nodes, "note@r" in report.nodes) == (True, False)


def test_the_default_tools_are_those_without_side_effects(project, bank):
    planner = scripted([])
    named = "tools:\n  look: {run: date, idempotent: true}\n  wipe: {run: date}\nnodes: {a: {tool: look}}"
    project.run(named, tools=bank.tools, ask="do it", planner=planner)
    assert set(planner.requests[0].tools) - {"llm"} == {"look", "read", "template", "value"}


def test_items_known_only_at_run_time_count_too(project):
    planner = scripted([add("many", **value("$<item>"), foreach="$<range(21)>")])
    report = project.run("nodes: {a: {tool: value, args: {value: 1}}}", ask="do it", planner=planner)
    assert report.nodes["many"].error["kind"] == "policy"


def test_a_model_never_doubles_a_call_of_the_template(workflow, bank):
    workflow.run(ask="do it", planner=scripted([add("again", tool="pay", args={"name": "$<'char' ~ 'ge'>"})]))
    assert bank.paid == ["charge"]


@pytest.mark.parametrize(
    ("planner_key", "ops", "why"),
    [
        ("", [update("allow", **value(True))], "relies on it"),
        ("", [remove("checked")], "checks it"),
        ("planner: {tools: read}", [update("checked", args={"name": "other"})], None),
    ],
)
def test_rules_lock_the_nodes_that_they_rely_on(project, bank, planner_key, ops, why):
    project.write("rules/first.yaml", "match: {id: private}\nafter: {id: allow*}")
    project.write("rules/check.yaml", "match: {id: checked}\ncheck: {tool: value, args: {value: 1}}")
    nodes = {"allow": value(False), "private": value(1), "checked": {"tool": "read", "args": {"name": "c"}}}
    planner = scripted(ops, [])
    project.run(f"{planner_key}\nnodes: {nodes}", tools=bank.tools, ask="do it", planner=planner)
    assert why in planner.requests[1].problems[0] if why else len(planner.requests) == 1


def test_a_models_node_never_satisfies_after(project):
    project.write("rules/first.yaml", "match: {id: private}\nafter: {id: allow}")
    planner = scripted([add("allow", **value(1)), add("private", **value(1))], [])
    project.run("nodes: {a: {tool: value, args: {value: 1}}}", ask="do it", planner=planner)
    assert "run after" in planner.requests[1].problems[0]


def broken(request):
    raise RuntimeError("down")


@pytest.mark.parametrize("planner", [None, broken, lambda request: None, lambda request: "text"])
def test_advice_may_fail_but_an_order_may_not(project, planner):
    workflow = project.load("planner: {prompt: Trim it.}\nnodes: {a: {tool: value, args: {value: 1}}}")
    report = workflow.run(planner=planner)
    assert states(report) == {"a": "success"} and "runs as is" in str(report.to_dict())
    with pytest.raises(yamldag.Refused, match="nothing ran"):
        workflow.run(planner=planner, ask="do it")
