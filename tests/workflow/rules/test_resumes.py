import pytest
from support.bank import answer
from support.project import states

import yamldag

LATER = "nodes: {a: {tool: step}, pay: {tool: pay, args: {amount: 60}, needs: a}}"
APPROVAL = "match: {tags: payment}\ncheck: {tool: approval, args: {message: Pay}}"
STRICTER = "match: {tags: payment}\ncheck: {tool: step, passes: target.args.amount < 10}"
LAXER = "match: {tags: payment}\ncheck: {tool: step}"

reloads = pytest.mark.parametrize("reload", [False, True])


def unpaid_run(shop, text=LATER):
    """The id of a run that stopped before its payment."""
    shop.failing["step"] = ["tool"]
    return shop.run(text).run_id


@reloads
@pytest.mark.parametrize(
    ("name", "text"), [("risk", STRICTER), ("new", STRICTER), ("new", "match: {tool: pay}\ndeny: no")]
)
def test_a_rule_that_came_since_applies(shop, name, text, reload):
    workflow, run_id = shop.load(LATER), unpaid_run(shop)
    shop.rule(name, text)
    assert (workflow.resume(run_id, reload=reload).nodes["pay"].error["kind"], shop.calls("pay")) == ("policy", [])


@reloads
@pytest.mark.parametrize("edit", [None, LAXER])
def test_a_stored_rule_outlives_its_file(shop, edit, reload):
    run_id, shop.limit = unpaid_run(shop), 0
    shop.rule("risk", edit) if edit else shop.drop_rule("risk")
    for _ in range(2):
        assert states(shop.load(LATER).resume(run_id, reload=reload))["pay"] == "canceled"
    assert (shop.calls("risk"), shop.calls("pay")) == ([60, 60], [])


def test_a_stored_rule_outlives_an_edit_to_the_tool_of_its_check(shop, project):
    project.write("yamldag.yaml", "tools: {gate: {tool: value, args: {value: false}}}")
    shop.rule("risk", "match: {tool: pay}\ncheck: {tool: gate, passes: this.output}")
    run_id = unpaid_run(shop)
    project.write("yamldag.yaml", "tools: {gate: {tool: value, args: {value: true}}}")
    report = shop.load(LATER).resume(run_id, reload=True)
    assert (states(report)["pay@risk.stored"], shop.calls("pay")) == ("failed", [])


def test_one_rejection_withdraws_the_other_approvals_of_the_call(shop):
    shop.rule("first", APPROVAL)
    shop.rule("second", APPROVAL)
    workflow = shop.load(LATER)
    run_id = workflow.run().run_id
    answer(run_id, "pay@first", approved=False)
    report = workflow.resume(run_id)
    assert (report.status, states(report)["pay@second"]) == ("failed", "canceled")


def test_an_edited_setting_does_not_clash_with_its_stored_self(shop):
    shop.rule("risk", "match: {tool: pay}\nset: {timeout: 5, idempotent: false}")
    run_id = unpaid_run(shop)
    shop.rule("risk", "match: {tool: pay}\nset: {timeout: 9, idempotent: true}")
    shop.failing["pay"] = ["timeout"]
    assert shop.load(LATER).resume(run_id).nodes["pay"].error["in_doubt"]


def test_a_yes_that_was_withdrawn_is_not_kept(shop):
    shop.failing["pay"] = ["tool"]
    run_id, shop.limit = shop.run(LATER).run_id, 0
    assert states(shop.load(LATER).resume(run_id))["pay"] == "canceled"
    shop.limit = 100
    assert (shop.load(LATER).resume(run_id).status, shop.calls("risk")) == ("succeeded", [60, 60, 60])


@reloads
def test_a_new_rule_leaves_calls_that_were_made_alone(shop, reload):
    text = "nodes: {pay: {tool: pay, args: {amount: 5}}, ok: {tool: authorize}, a: {tool: step, needs: pay}}"
    workflow, run_id = shop.load(text), unpaid_run(shop, text)
    shop.rule("new", "match: {tool: pay}\nafter: {tool: authorize}\n---\nid: other\nmatch: {tool: pay}\ndeny: no")
    assert (workflow.resume(run_id, reload=reload).status, shop.calls("pay")) == ("succeeded", [5])


def test_an_approval_is_kept_until_a_call_uses_it(shop):
    shop.rule("person", APPROVAL)
    workflow, shop.limit = shop.load(LATER), 0
    run_id = workflow.run().run_id
    answer(run_id)
    assert states(workflow.resume(run_id))["pay@risk"] == "failed"
    shop.limit, shop.failing["pay"] = 100, ["tool"]
    assert states(workflow.resume(run_id))["pay"] == "failed"
    assert workflow.resume(run_id).status == "waiting"


def test_an_approval_is_for_the_same_arguments_only(shop):
    shop.rule("person", APPROVAL)
    run_id = shop.run(LATER).run_id
    answer(run_id)
    assert (shop.load(LATER.replace("60", "70")).resume(run_id, reload=True).status, shop.calls("pay")) == (
        "waiting",
        [],
    )


def test_each_answer_reaches_its_own_item(shop):
    shop.rule("person", APPROVAL)
    workflow = shop.load("nodes: {pay: {foreach: [1, 2, 3], tool: pay, args: {amount: $<item>}}}")
    run_id = workflow.run().run_id
    answer(run_id, "pay[1]@person")
    answer(run_id, "pay[0]", approved=False)
    assert (workflow.resume(run_id).status, shop.calls("pay")) == ("waiting", [2])


@reloads
@pytest.mark.parametrize("cap_is_new", [False, True])
def test_max_calls_counts_across_resumes(shop, cap_is_new, reload):
    text = LATER.replace("{a:", "{first: {foreach: [1, 2], tool: pay, args: {amount: $<item>}}, a:")
    shop.rule("cap", f"match: {{tool: {'sql' if cap_is_new else 'pay'}}}\nmax_calls: 2")
    run_id = unpaid_run(shop, text)
    shop.rule("cap", "match: {tool: pay}\nmax_calls: 2")
    for _ in range(2):
        assert states(shop.load(text).resume(run_id, reload=reload))["pay"] == "failed"
    assert sorted(shop.calls("pay")) == [1, 2]


def test_a_rule_that_a_child_gained_since_applies(shop, project):
    project.write("team/child.yaml", LATER)
    text = "nodes: {kid: {foreach: [1], tool: workflow, args: {file: team/child.yaml}}}"
    workflow, run_id = shop.load(text), unpaid_run(shop, text)
    project.write("team/rules/own.yaml", STRICTER)
    assert (states(workflow.resume(run_id))["kid[0]/pay"], shop.calls("pay")) == ("canceled", [])


def test_a_new_after_with_nothing_to_wait_for_refuses_the_call(shop):
    workflow, run_id = shop.load(LATER), unpaid_run(shop)
    shop.rule("new", "match: {tool: pay}\nafter: {tool: authorize}")
    assert (states(workflow.resume(run_id))["pay"], shop.calls("pay")) == ("canceled", [])


def test_a_withdrawn_authorization_is_seen_when_it_is_asked_again(shop):
    shop.rule("new", "match: {tool: pay}\nafter: {id: ok, passes: this.output.approved}")
    text = LATER.replace("{a:", "{ok: {tool: risk, args: {amount: 1}}, a:")
    run_id = unpaid_run(shop, text)
    shop.limit = 0
    assert "refused by the rule new" in shop.load(text).resume(run_id, rerun="ok").nodes["pay"].error["message"]


def test_rules_given_at_the_start_hold_without_being_given_again(shop, project):
    extra = project.write("extra/strict.yaml", STRICTER)
    shop.failing["step"] = ["tool"]
    run_id = shop.load(LATER, rules=extra).run().run_id
    extra.unlink()
    assert (states(shop.load(LATER).resume(run_id, reload=True))["pay@strict"], shop.calls("pay")) == ("failed", [])


def test_a_faulty_rule_stops_a_resume(shop):
    workflow, run_id = shop.load(LATER), unpaid_run(shop)
    shop.rule("risk", "match: [")
    with pytest.raises(yamldag.InvalidWorkflow, match=r"rules/risk\.yaml"):
        workflow.resume(run_id)


def test_no_resume_option_overrides_a_check(shop):
    workflow = shop.load(LATER.replace("60", "500"))
    run_id = workflow.run().run_id
    for name in ("pay", "pay@risk"):
        with pytest.raises(yamldag.Refused):
            workflow.resume(run_id, done={name: {"approved": True}})
    assert (states(workflow.resume(run_id, rerun="pay"))["pay"], shop.calls("pay")) == ("canceled", [])
