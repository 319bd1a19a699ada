import anyio
import pytest
from support.bank import answer
from support.project import states

import yamldag

APPROVAL = "match: {tags: payment}\nwhen: target.args.amount > 50\ncheck: {tool: approval, args: {message: Pay}}"
PROJECT_TOOLS = """
tools:
  settle: {params: {amount: 0}, tool: pay, args: {amount: $<params.amount>}}
  batch: {params: {sum: 0}, tool: workflow, args: {file: child.yaml, inputs: {sum: $<params.sum>}}}
"""
CHILD = "inputs: {sum: 0}\nnodes: {pay: {tool: pay, args: {amount: $<inputs.sum>}}}"
WAYS = {
    "plain": "nodes: {a: {tool: pay, args: {amount: SUM}}}",
    "other tags": "nodes: {a: {tool: pay, tags: [], args: {amount: SUM}}}",
    "foreach": "nodes: {a: {foreach: [SUM], tool: pay, args: {amount: $<item>}}}",
    "matrix": "nodes: {a: {matrix: {n: [SUM]}, tool: pay, args: {amount: $<item.n>}}}",
    "child": "nodes: {a: {tool: workflow, args: {file: child.yaml, inputs: {sum: SUM}}}}",
    "degrading child": "nodes: {a: {tool: batch, args: {sum: SUM}, on_failure: degrade, fallback: 1}}",
    "children": "nodes: {a: {foreach: [SUM], tool: batch, args: {sum: $<item>}}}",
    "wrapper": "tools: {mine: {params: {amount: 0}, tags: payment, tool: pay, args: {amount: SUM}}}\n"
    "nodes: {a: {tool: mine, args: {amount: 1}}}",
    "two wrappers": "tools: {mine: {tool: settle, args: {amount: SUM}}}\nnodes: {a: {tool: mine}}",
    "finally": "nodes: {a: {tool: step}}\nfinally: {b: {tool: pay, args: {amount: SUM}}}",
    "always": "nodes: {a: {tool: step}, b: {tool: pay, args: {amount: SUM}, needs: a, join: always}}",
    "any_succeeded": "nodes: {a: {tool: step}, b: {tool: pay, args: {amount: SUM}, needs: a, join: any_succeeded}}",
    "any_failed": "nodes: {a: {tool: assert, args: {that: 1 > 2}},"
    " b: {tool: pay, args: {amount: SUM}, needs: a, join: any_failed}}",
    "fallback": "nodes: {a: {tool: pay, args: {amount: SUM}, on_failure: degrade, fallback: 1}}",
    "retry": "nodes: {a: {tool: pay, args: {amount: SUM}, retry: 3, idempotent: true}}",
    "poll": "nodes: {a: {tool: pay, args: {amount: SUM}, idempotent: true, poll: {every: 1ms}}}",
    "cache": "nodes: {a: {tool: pay, args: {amount: SUM}, idempotent: true, cache: 1h}}",
    "once": "nodes: {a: {tool: pay, args: {amount: SUM}, once: SUM}}",
}


@pytest.mark.parametrize("way", WAYS)
def test_every_kind_of_call_is_checked(shop, project, way):
    project.write("yamldag.yaml", PROJECT_TOOLS)
    project.write("child.yaml", CHILD)
    shop.run(WAYS[way].replace("SUM", "5"))
    refused = shop.run(WAYS[way].replace("SUM", "500"))
    assert [each for each in shop.log if each[0] != "step"] == [("risk", 5), ("pay", 5), ("risk", 500)]
    [check] = [name for name, status in states(refused).items() if "@" in name and status == "failed"]
    assert (refused.nodes[check].error["kind"], refused.nodes[check].origin) == ("policy", "rule:risk")
    assert states(refused)[check.removesuffix("@risk")] == "canceled"
    assert "degraded" not in states(refused).values()


def test_a_patch_and_a_replan_meet_the_check(shop):
    patch = {"ops": [{"op": "add", "id": "b", "node": {"tool": "pay", "args": {"amount": 500}}}]}

    async def planner(request):
        return patch

    workflow = shop.load("planner: {replan: 1, tools: pay}\nnodes: {a: {tool: step}}")
    assert states(workflow.run(patch=patch))["b"] == "canceled"
    shop.failing["step"] = ["tool"]
    assert states(workflow.run(planner=planner))["b"] == "canceled"
    assert (shop.calls("risk"), shop.calls("pay")) == ([500, 500], [])


def test_each_item_and_each_round_of_a_poll_has_its_own_check(shop):
    report = shop.run("nodes: {pay: {foreach: [1, 500, 3], tool: pay, args: {amount: $<item>}}}")
    assert [states(report)[f"pay[{n}]@risk"] for n in range(3)] == ["success", "failed", "success"]
    assert (states(report)["pay"], sorted(shop.calls("pay"))) == ("failed", [1, 3])
    report = shop.run("""
        nodes:
          climb:
            tool: quote
            args:
              amount: $<(this.previous | default(0)) + 40>
            poll: {until: this.output > 200, every: 1ms}
        """)
    assert (shop.calls("quote"), states(report)) == ([40, 80], {"climb": "canceled", "climb@risk": "failed"})


def test_a_cached_answer_is_withheld_once_the_check_says_no(shop):
    workflow = shop.load("nodes: {a: {tool: quote, args: {amount: 5}, cache: 1h, on_failure: degrade}}")
    assert workflow.run().status == "succeeded"
    shop.limit = 0
    assert states(workflow.run())["a"] == "canceled"


def test_the_check_sees_arguments_after_defaults_and_conversion(shop):
    shop.rule("risk", "match: {tool: pay}\ncheck: {tool: value, args: {value: $<target>}}")
    report = shop.run("nodes: {a: {foreach: ['5'], tags: mine, tool: pay, args: {amount: $<item>}}}")
    seen = report.nodes["a[0]@risk"].output
    assert (seen["id"], seen["tool"], sorted(seen["tags"])) == ("a[0]", "pay", ["mine", "payment"])
    assert seen["args"] == {"amount": 5, "currency": "EUR"}


def test_a_workflows_env_reaches_neither_the_rule_nor_its_check(shop, monkeypatch):
    monkeypatch.setenv("MODE", "strict")
    shop.rule("risk", "match: {tool: pay}\nwhen: env.MODE == 'strict'\ncheck:\n  run: echo $MODE $<env.MODE>")
    report = shop.run("env: {MODE: lax}\nnodes: {a: {env: {MODE: lax}, tool: pay, args: {amount: 5}}}")
    assert report.nodes["a@risk"].output == "strict strict"


def test_a_check_is_exempt_from_the_rules(shop):
    shop.rule("no", "match: {tool: risk}\ndeny: never")
    assert shop.run("nodes: {a: {tool: pay, args: {amount: 5}}}").status == "succeeded"


def test_a_check_is_skipped_when_its_call_is_not_made_or_its_rule_does_not_apply(shop):
    shop.rule("person", APPROVAL)
    report = shop.run("nodes: {a: {tool: pay, args: {amount: 5}}, b: {tool: pay, args: {amount: 6}, when: 1 > 2}}")
    skipped = {name for name, status in states(report).items() if status == "skipped"}
    assert (skipped, shop.calls("risk")) == ({"a@person", "b", "b@risk", "b@person"}, [5])


def test_approvals_come_before_other_checks(shop):
    shop.rule("z-person", APPROVAL)
    workflow = shop.load("nodes: {a: {tool: pay, args: {amount: 60}}}")
    waiting = workflow.run()
    assert (waiting.status, shop.log) == ("waiting", [])
    assert answer(waiting.run_id) == ["a@z-person"]
    assert (workflow.resume(waiting.run_id).status, shop.log) == ("succeeded", [("risk", 60), ("pay", 60)])


@pytest.mark.parametrize("mode", ["stop", "fail_fast"])
def test_a_refusal_stops_the_run_as_the_targets_failure_would(shop, mode):
    report = shop.run(f"""
        nodes:
          a: {{tool: pay, args: {{amount: 500}}, on_failure: {mode}}}
          b: {{tool: step, needs: a, join: always}}
        """)
    assert (report.status, shop.calls("step")) == ("failed", [])


def test_an_approval_that_a_stop_cuts_off_is_no_refusal(shop):
    shop.rule("person", APPROVAL)
    shop.failing["step"] = ["tool"]
    nodes = "nodes: {a: {tool: pay, args: {amount: 60}, estimate: 9}, bad: {tool: step, on_failure: stop}}"
    workflow = shop.load(nodes)
    report = workflow.run(concurrency=1)
    assert states(report) == {"a": "canceled", "a@person": "canceled", "a@risk": "skipped", "bad": "failed"}
    assert (report.nodes["a"].error, report.nodes["a"].reason) == (None, "bad failed")
    assert workflow.resume(report.run_id).status == "waiting"
    assert answer(report.run_id) == ["a@person"]
    assert (workflow.resume(report.run_id).status, shop.calls("pay")) == ("succeeded", [60])


@pytest.mark.parametrize(
    "rest",
    [
        "when: target.args.missing > 1\ncheck: {tool: step}",
        "when: target.args.amount\ncheck: {tool: step}",
        "when: target.args.missing > 1\ndeny: never",
        "when: target.args.currency\nmax_calls: 9",
        "when: target.args.missing\nset: {timeout: 9}",
        "check: {tool: step, passes: this.output.missing}",
        "check: {tool: value, args: {value: 'true'}, passes: this.output}",
        "check: {tool: risk, args: {amount: $<target.args.missing>}}",
        "check: {run: exit 1}",
    ],
)
def test_a_rule_that_cannot_be_judged_refuses_the_call(shop, rest):
    shop.rule("risk", f"match: {{tags: payment}}\n{rest}")
    report = shop.run("nodes: {a: {tool: pay, args: {amount: 5}, on_failure: degrade, fallback: 1}}")
    assert (report.status, report.nodes["a"].error["kind"], shop.calls("pay")) == ("failed", "policy", [])


def test_no_file_can_write_a_checks_id(shop):
    assert shop.problems("nodes: {a@risk: {tool: step}, a: {tool: pay, args: {amount: 5}}}")


def test_a_refusal_and_the_record_give_the_rule_and_the_arguments(shop):
    events = []
    report = shop.run("nodes: {a: {tool: pay, args: {amount: 500}}}", on_event=events.append)
    for part in ("rule risk", "No money moves unchecked", "rules/risk.yaml", '"amount": 500', '"approved": false'):
        assert part in report.nodes["a"].error["message"]
    [verdict] = [event.data for event in events if event.kind == "verdict"]
    assert (verdict["rule"], verdict["passed"], verdict["args"]["amount"]) == ("risk", False, 500)


def test_a_refusal_is_never_sent_to_the_planner(shop, project):
    asked = []

    async def planner(request):
        asked.append(request)

    project.write("yamldag.yaml", PROJECT_TOOLS)
    project.write("child.yaml", CHILD)
    for way in ("plain", "foreach", "child", "children"):
        shop.run("planner: {replan: 3}\n" + WAYS[way].replace("SUM", "500"), planner=planner)
    assert asked == []


def test_a_refusal_shows_no_secret(shop, project, monkeypatch):
    monkeypatch.setenv("CARD", "4242-4242-secret")
    project.write("yamldag.yaml", "secrets: CARD")
    shop.rule("risk", "match: {tool: pay}\ncheck: {tool: value, args: {value: $<secrets.CARD>}, passes: 1 > 2}")
    report = shop.run("nodes: {a: {tool: pay, args: {amount: 5, currency: $<secrets.CARD>}}}")
    assert states(report)["a"] == "canceled" and "4242-secret" not in str(report.to_dict())


def test_the_output_of_a_check_that_passes_on_a_secret_is_sensitive(shop, monkeypatch):
    monkeypatch.setenv("CARD", "4242-4242-secret")
    shop.rule("risk", "match: {tool: pay}\ncheck: {tool: value, args: {value: card $<secrets.CARD>}}")
    report = shop.run("nodes: {a: {tool: pay, args: {amount: 5}}}")
    assert report.to_dict()["nodes"]["a@risk"]["output"] == "***"


@pytest.mark.parametrize("check_pool", ["", ", pool: bank", ", pool: other"])
def test_a_check_sees_the_calls_before_it_in_its_pool(project, bank, check_pool):
    @yamldag.tool(idempotent=True)
    async def count():
        await anyio.sleep(0)
        return len(bank.paid)

    project.write("yamldag.yaml", "pools: {bank: {concurrency: 1}, other: {concurrency: 1}}")
    project.write(
        "rules/cap.yaml", f"match: {{tool: pay}}\ncheck: {{tool: count, passes: this.output < 3{check_pool}}}"
    )
    project.write("rules/person.yaml", "match: {tool: pay}\nwhen: target.args.name == 'a'\ncheck: {tool: approval}")
    text = "nodes:\n  pay: {foreach: [a, b, c, d, e, f], pool: bank, tool: pay, args: {name: $<item>}}"
    assert (project.run(text, tools=[*bank.tools, count]).status, bank.paid) == ("waiting", ["b", "c", "d"])


def test_calls_whose_checks_use_each_others_pools_do_not_deadlock(project, bank):
    project.write("yamldag.yaml", "pools: {a: {concurrency: 1}, b: {concurrency: 1}}")
    for own, other in ("ab", "ba"):
        project.write(
            f"rules/{own}.yaml", f"match: {{id: {own}}}\ncheck: {{tool: sleep, args: {{for: 0}}, pool: {other}}}"
        )
    nodes = "".join(f"\n  {each}: {{foreach: [1, 2], pool: {each}, tool: pay, args: {{name: x}}}}" for each in "ab")
    assert project.run(f"nodes:{nodes}", tools=bank.tools).status == "succeeded"
