"""Everything that is sent to a model is a call of `llm` to the rules, and no model bypasses `once`."""

import pytest
from support.project import states

import yamldag

AGENT = "nodes:\n  clerk: {tool: agent, args: {goal: Look it up., tools: [read, pay]}}\n"
NO_IBANS = "match: {tool: llm}\nwhen: \"'DE00' in target.args.prompt\"\ndeny: no account numbers"
NO_CHANGE = {"reason": "", "ops": []}


def test_a_turn_of_an_agent_is_checked_with_the_results_in_it(project, bank, model):
    project.write("rules/private.yaml", NO_IBANS)
    model.script({"tool": "read", "args": {"name": "account"}}, {"answer": "done"})

    @yamldag.tool(idempotent=True)
    async def read(name: str):
        return "DE00111122"

    report = project.run(AGENT, tools=[bank.tools[0], read])
    assert (report.nodes["clerk"].error["kind"], len(model.prompts)) == ("policy", 1)
    assert states(report) == {
        "clerk": "failed",
        "clerk/turn-1": "success",
        "clerk/1": "success",
        "clerk/turn-2": "failed",
    }


def test_each_turn_can_wait_for_an_approval(project, bank, model):
    project.write("rules/person.yaml", "match: {tool: llm}\ncheck: {tool: approval}")
    model.script({"tool": "pay", "args": {"name": "x"}}, {"answer": "done"})
    workflow = project.load(AGENT, tools=bank.tools)
    report = workflow.run()
    for turn in (1, 2):
        assert (report.status, len(model.prompts)) == ("waiting", turn - 1)
        workflow.approve(report.run_id, f"clerk/turn-{turn}")
        report = workflow.resume(report.run_id)
    assert (report.nodes["clerk"].output, bank.paid) == ("done", ["x"])


@pytest.mark.parametrize("planner", ["prompt: Improve it.", "replan: 1", "answer: Sum it up."])
@pytest.mark.parametrize(("account", "requests"), [("DE00111122", 0), ("none", 1)])
def test_the_planners_requests_are_checked(project, model, planner, account, requests):
    project.write("rules/private.yaml", NO_IBANS)
    model.script(NO_CHANGE)
    report = project.run(
        f"planner: {{{planner}}}\nnodes:\n  a: {{tool: assert, args: {{that: false, message: {account}}}}}"
    )
    assert len(model.prompts) == requests
    assert ("no account numbers" in "".join(report.to_dict()["notices"])) == (not requests)


def test_an_order_that_a_check_refuses_runs_nothing(project, model):
    project.write("rules/gate.yaml", "match: {tool: llm}\ncheck: {tool: assert, args: {that: false}}")
    with pytest.raises(yamldag.Refused, match="refused by the rule gate"):
        project.run("nodes: {a: {run: touch ran}}", ask="Do more.")
    assert (model.prompts, (project.root / "ran").exists()) == ([], False)


def test_max_calls_counts_the_planner_with_the_nodes(project, model):
    project.write("rules/cap.yaml", "match: {tool: llm}\nmax_calls: 2")
    model.script(NO_CHANGE)
    project.run("planner: {prompt: Improve it., answer: Sum up.}\nnodes: {a: {tool: llm, args: {prompt: Hi}}}")
    assert len(model.prompts) == 2


ONCE = """
planner: {tools: [pay], prompt: Go., replan: 2}
nodes:
  bill: {tool: pay, once: k, args: {name: acme}}
  bad: {tool: pay, args: {name: bad}}
"""
COPY = {"op": "add", "id": "copy", "node": {"tool": "pay", "args": {"name": "acme", "amount": 2}}}
REMOVE = {"op": "remove", "id": "bill"}


@pytest.mark.parametrize("patches", [[[COPY]], [[REMOVE, COPY]], [[REMOVE], [COPY | {"id": "bill"}]]])
def test_a_model_cannot_add_a_call_that_a_node_protects_with_once(project, bank, patches):
    problems, left = [], list(patches)

    async def planner(request):
        problems.extend(request.problems)
        return {"ops": left.pop(0)} if left else None

    bank.fail("bad", "tool")
    workflow = project.load(ONCE, tools=bank.tools)
    workflow.run(planner=planner)
    assert any("protects pay with once" in each for each in problems) and bank.paid.count("acme") <= 1


def test_nor_can_an_agent_call_it(project, bank, model):
    model.script({"tool": "pay", "args": {"name": "acme", "amount": 2}}, {"answer": "done"})
    project.run(AGENT + "  bill: {tool: pay, once: k, args: {name: acme}}", tools=bank.tools)
    assert bank.paid == ["acme"] and "protects pay with once" in model.prompts[1]
