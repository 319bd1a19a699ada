import asyncio

import pytest
from support.bank import answer
from support.project import finish, wait_until

import yamldag

ONCE = """
inputs:
  orders: {type: array}
nodes:
  refund: {foreach: $<inputs.orders>, once: $<item>, tool: pay, args: {name: order $<item | int>}}
"""


def test_a_key_is_paid_once_however_it_is_spelled(project, bank):
    workflow = project.load(ONCE, tools=bank.tools)
    workflow.run({"orders": [1, 2]})
    report = workflow.run({"orders": ["2", 1.0, 3]})
    assert report.nodes["refund"].output == ["receipt order 2", "receipt order 1", "receipt order 3"]
    assert bank.paid == ["order 1", "order 2", "order 3"]


def test_a_plain_failure_frees_the_key(project, bank):
    workflow = project.load(ONCE, tools=bank.tools)
    bank.fail("order 1", "tool")
    assert [workflow.run({"orders": [1]}).status for _ in range(2)] == ["failed", "succeeded"]


@pytest.mark.parametrize(("word", "payments"), [({"done": {"refund[0]": "seen"}}, 1), ({"rerun": ["refund[0]"]}, 2)])
@pytest.mark.parametrize("settled_in", [0, 1])
def test_a_doubt_holds_the_key_until_either_run_settles_it(project, bank, word, payments, settled_in):
    workflow = project.load(ONCE, tools=bank.tools)
    bank.fail("order 1", "timeout")
    runs = [workflow.run({"orders": [1]}) for _ in range(2)]
    assert runs[1].nodes["refund[0]"].error["in_doubt"] and len(bank.paid) == 1
    assert workflow.resume(runs[settled_in].run_id, **word).status == "succeeded"
    assert (workflow.run({"orders": [1]}).status, len(bank.paid)) == ("succeeded", payments)


def test_runs_at_once_never_share_a_key(project, bank):
    workflow = project.load(ONCE, tools=bank.tools)

    async def race():
        return await asyncio.gather(*(workflow.arun({"orders": [*range(20), 0]}) for _ in range(6)))

    asyncio.run(race())
    assert sorted(bank.paid) == sorted(f"order {number}" for number in range(20))


def test_this_key_follows_the_once_key(project):
    keys = []

    @yamldag.tool
    async def note(key: str):
        keys.append(key)
        raise RuntimeError

    workflow = project.load(
        "inputs: {k: a}\nnodes:\n  n: {tool: note, once: $<inputs.k>, args: {key: $<this.key>}}", tools=[note]
    )
    for name in "aab":
        workflow.run({"k": name})
    assert keys[0] == keys[1] != keys[2]


def test_once_is_refused_without_a_journal(project, bank):
    with pytest.raises(yamldag.Refused, match="journal"):
        project.run(ONCE, tools=bank.tools, inputs={"orders": [1]}, journal=False)
    assert bank.paid == []


def test_a_success_is_reused_for_the_same_values_and_a_failure_never(project, bank):
    workflow = project.load(
        "inputs: {n: a}\nnodes:\n  r: {tool: read, cache: 1h, args: {name: $<inputs.n>}}", tools=bank.tools
    )
    bank.fail("a", "tool")
    assert [workflow.run({"n": name}).nodes["r"].output for name in "aaab"] == [None, "a", "a", "b"]
    assert dict(bank.reads) == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    "node",
    [
        '{tool: template, args: {text: "{{ env.REGION }}"}',
        "{run: echo $REGION, idempotent: true",
        "{run: printenv R, env: {R: $<env.REGION>}, idempotent: true",
    ],
)
def test_the_cache_key_covers_what_a_call_reads(project, monkeypatch, node):
    workflow = project.load(f"nodes:\n  r: {node}, cache: 1h}}")
    for region, attempts in [("north", 1), ("south", 1), ("north", 0)]:
        monkeypatch.setenv("REGION", region)
        result = workflow.run().nodes["r"]
        assert (result.output, result.attempts) == (region, attempts)


def test_degrading_takes_the_last_success_however_old_and_else_fails(project, bank):
    workflow = project.load(
        "nodes:\n  r: {tool: read, cache: 0s, on_failure: degrade, args: {name: r}}", tools=bank.tools
    )
    results = []
    for fails in (True, False, True):
        bank.fail("r", *["tool"] * fails)
        results.append(workflow.run().nodes["r"])
    assert [(node.status, node.output) for node in results] == [("failed", None), ("success", "r"), ("degraded", "r")]


def test_cached_bytes_outlive_the_run_that_made_them(project):
    project.write("data.bin", b"\xff\x00")
    workflow = project.load("nodes:\n  r: {run: cat data.bin, idempotent: true, cache: 1h}")
    workflow.run()
    assert "deleted 1 run" in project.cli("prune", "--older-than", "0s").out
    (project.root / "data.bin").unlink()
    assert workflow.run().nodes["r"].output == b"\xff\x00"


HOLDING = """
overlap: OVERLAP
nodes:
  hold: {run: "echo in >> trail; until [ -e go ]; do sleep 0.02; done; echo out >> trail"}
"""


def test_overlap_skips_while_a_run_is_live_and_not_once_it_is_dead(project):
    project.write("w.yaml", HOLDING.replace("OVERLAP", "skip"))
    first = project.start("run", "w.yaml", "--no-journal")
    wait_until(lambda: project.lines("trail"))
    assert project.cli("run", "w.yaml").code == 5
    first.kill()
    first.wait()
    project.write("go", "")
    assert project.cli("run", "w.yaml").code == 0


def test_overlap_queues(project):
    project.write("w.yaml", HOLDING.replace("OVERLAP", "queue"))
    first = project.start("run", "w.yaml")
    wait_until(lambda: project.lines("trail"))
    second = project.start("run", "w.yaml")
    assert "waiting for the live run" in second.stderr.readline()
    project.write("go", "")
    assert (finish(first).code, finish(second).code, project.lines("trail")) == (0, 0, ["in", "out", "in", "out"])


@pytest.mark.parametrize("items", [("3.1", "3.10"), ("1", "1.0"), ("{a: 1, b: 2}", "{b: 2, a: 1}")])
def test_equal_values_that_read_differently_have_their_own_cache_entries(project, items):
    text = "nodes:\n  t: {tool: template, cache: 1h, foreach: [ITEM], args: {text: 'is {{ item }}'}}"
    first, second = (project.run(text.replace("ITEM", item)).nodes["t"].output for item in items)
    assert first != second


def test_blobs_of_runs_and_keys_follow_a_project_that_moves_twice(project, monkeypatch):
    text = """
        nodes:
          kept: {tool: file.read, once: k, args: {path: data, encoding: binary}}
          first: {tool: approval}
          own: {tool: file.read, needs: first, args: {path: data, encoding: binary}}
          second: {tool: approval, needs: own}
          copy: {tool: file.write, needs: second, args: {path: copy, content: $<own.output>}}
        """
    project.write("w.yaml", text)
    project.write("data", b"\xff")
    run_id, folder = yamldag.load("w.yaml").run().run_id, project.root
    for move in ("moved", "moved-again"):
        folder = folder.rename(f"{project.root}-{move}")
        monkeypatch.chdir(folder)
        answer(run_id)
        yamldag.load("w.yaml").resume(run_id)
        (folder / "data").write_bytes(b"changed")
    assert (folder / "copy").read_bytes() == b"\xff"
    assert yamldag.load("w.yaml").run().nodes["kept"].output == b"\xff"


def test_a_child_workflow_holds_its_key_while_it_waits_and_after_it_degrades(project, bank):
    child = """
nodes:
  pay: {tool: pay, args: {name: order}}
  ok: {tool: approval}
  extra: {tool: assert, args: {that: false}, on_failure: degrade}
outputs:
  receipt: $<pay.output>
"""
    project.write("child.yaml", child)
    workflow = project.load("nodes:\n  c: {once: k, tool: workflow, args: {file: child.yaml}}", tools=bank.tools)
    run_id = workflow.run().run_id
    assert f"yamldag resume {run_id}" in workflow.run().nodes["c"].error["message"]
    answer(run_id)
    assert workflow.resume(run_id).nodes["c"].status == "degraded"
    assert (workflow.run().nodes["c"].output, bank.paid) == ({"receipt": "receipt order"}, ["order"])


def test_the_cache_key_covers_every_row_of_a_large_value(project):
    node = {"tool": "template", "foreach": [0, 99], "cache": "1h", "args": {"text": "{{ inputs.rows[item] }}"}}
    workflow = yamldag.load({"inputs": {"rows": {"type": "array"}}, "nodes": {"a": node}})
    for last in (1, 2, 1):
        assert workflow.run(inputs={"rows": [0] * 99 + [last]}).nodes["a"].output == ["0", str(last)]


CHARGE = "inputs: {amount: 5}\nnodes:\n  pay: {tool: pay, once: KEY, args: {name: acme, amount: $<inputs.amount>}}"


def test_the_same_key_with_other_arguments_is_a_conflict_unless_they_are_not_compared(project, bank):
    project.run(CHARGE.replace("KEY", "INV-1"), tools=bank.tools)
    error = project.run(CHARGE.replace("KEY", "INV-1"), tools=bank.tools, inputs={"amount": 7}).nodes["pay"].error
    assert error["kind"] == "conflict" and "these differ: amount." in error["message"]
    lax = project.run(CHARGE.replace("KEY", "{key: INV-1, compare: false}"), tools=bank.tools, inputs={"amount": 7})
    assert (lax.nodes["pay"].reused, bank.paid) == ("once", ["acme"])


def test_the_same_key_with_the_same_call_is_one_effect_under_any_name(project):
    node = "{once: INV-1, run: 'echo $<this.key> >> calls; echo 12'"
    project.write("a.yaml", f"nodes:\n  pay: {node}}}")
    project.write("b.yaml", f"nodes:\n  bill: {node}, parse: json}}\n  other: {{once: INV-1, run: echo mail >> calls}}")
    project.cli("run", "a.yaml")
    second = project.cli("run", "b.yaml", "--json")
    assert (second.json["nodes"]["bill"]["output"], len(project.lines("calls"))) == (12, 2)
    assert "reused from once, with no call: bill" in second.err


def test_a_tools_keys_hold_through_wrappers_and_give_one_idempotency_key(project):
    project.write(
        "yamldag.yaml",
        "tools: {charge: {params: {id: {}}, once: $<params.id>, run: 'echo $<this.key> >> keys; test -e go; echo 7'}}",
    )
    project.write("a.yaml", "nodes: {pay: {tool: charge, args: {id: A}}}")
    project.write(
        "b.yaml", "tools: {mine: {tool: charge, args: {id: A}, output: 'id $<this.output>'}}\nnodes: {x: {tool: mine}}"
    )
    assert yamldag.load("a.yaml").run().status == "failed"
    project.write("go", "")
    outputs = [next(iter(yamldag.load(name).run().nodes.values())).output for name in ("b.yaml", "a.yaml", "b.yaml")]
    assert outputs == ["id 7", "7", "id 7"] and len(project.lines("keys")) == 2 and len(set(project.lines("keys"))) == 1


def test_a_second_call_for_a_key_in_flight_gets_the_result_of_the_first(project):
    script = "echo x >> calls; until [ -e go ]; do sleep 0.02; done; echo $$"
    project.write("w.yaml", f"nodes:\n  pay: {{foreach: [1, 1], once: $<item>, run: '{script}'}}")
    first = project.start("run", "w.yaml", "--json")
    wait_until(lambda: project.lines("calls"))
    second = project.start("run", "w.yaml", "--json")
    assert "started" in second.stderr.readline()
    project.write("go", "")
    outputs = [each for process in (first, second) for each in finish(process).json["nodes"]["pay"]["output"]]
    assert (len(outputs), len(set(outputs)), project.lines("calls")) == (4, 1, ["x"])


@pytest.mark.parametrize(("fails", "kind"), [("order", None), ("mail", "conflict")])
def test_a_child_that_fails_keeps_its_key_only_if_it_has_acted(project, bank, fails, kind):
    project.write(
        "child.yaml", "nodes: {a: {tool: pay, args: {name: order}}, b: {tool: pay, args: {name: mail}, needs: a}}"
    )
    workflow = project.load("nodes: {c: {once: k, tool: workflow, args: {file: child.yaml}}}", tools=bank.tools)
    bank.fail(fails, "tool")
    run_id = workflow.run().run_id
    assert (workflow.run().nodes["c"].error or {}).get("kind") == kind
    assert ("calls in doubt" in project.cli("prune", "--older-than", "0s").out) == bool(kind)
    if kind:
        assert workflow.resume(run_id).status == "succeeded"
    assert (workflow.run().status, bank.paid) == ("succeeded", ["order", "mail"])


def test_overlap_holds_for_a_child(project):
    project.write("child.yaml", HOLDING.replace("OVERLAP", "skip"))
    workflow = project.load("nodes: {each: {foreach: [1, 2], tool: workflow, args: {file: child.yaml}}}")
    alone = project.start("run", "child.yaml")
    wait_until(lambda: project.lines("trail"))
    assert workflow.run().nodes["each[0]"].status == "skipped"
    project.write("go", "")
    assert (finish(alone).code, workflow.run().status, project.lines("trail")) == (0, "succeeded", ["in", "out"] * 3)
