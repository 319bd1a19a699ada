import pytest
from support.project import states

import yamldag

CHAIN = """
nodes:
  first: {tool: read, args: {name: first}}
  charge: {tool: pay, args: {name: charge $<first.output>}}
  last: {tool: read, args: {name: last, gives: $<charge.output>}}
outputs:
  last: $<last.output>
"""
LOOP = """
nodes:
  refund:
    foreach: [a, b, c]
    tool: pay
    args: {name: $<item>}
"""


def test_failed_and_canceled_nodes_run_again_and_finished_ones_do_not(project, bank):
    workflow = project.load(CHAIN, tools=bank.tools)
    bank.fail("charge first", "tool")
    failed = workflow.run()
    report = workflow.resume(failed.run_id)
    assert (failed.status, report.status, report.outputs) == ("failed", "succeeded", {"last": "receipt charge first"})
    assert (bank.reads["first"], bank.paid, report.nodes["charge"].attempts) == (1, ["charge first"], 2)


def test_the_stored_workflow_runs_even_if_the_file_is_gone(project, bank):
    workflow = project.load(CHAIN, tools=bank.tools)
    bank.fail("last", "tool")
    failed = workflow.run()
    (project.root / "w.yaml").unlink()
    assert workflow.resume(failed.run_id).status == "succeeded"


def test_a_call_in_doubt_stays_failed_until_a_person_settles_it(project, bank):
    workflow = project.load(CHAIN, tools=bank.tools)
    bank.fail("charge first", "timeout")
    run_id = workflow.run().run_id
    for _ in range(2):
        report = workflow.resume(run_id)
        assert report.nodes["charge"].error["in_doubt"] and states(report)["last"] == "canceled"
    assert workflow.resume(run_id, done={"charge": "by hand"}).outputs == {"last": "by hand"}
    assert bank.paid == ["charge first"]


def test_rerun_repeats_a_call_in_doubt(project, bank):
    workflow = project.load(CHAIN, tools=bank.tools)
    bank.fail("charge first", "timeout")
    assert workflow.resume(workflow.run().run_id, rerun=["charge"]).status == "succeeded"
    assert len(bank.paid) == 2


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ({"done": {"last": 1}}, "only a call in doubt"),
        ({"rerun": ["frist"]}, "did you mean 'first'"),
        ({"rerun": ["first"]}, "--rerun first --rerun charge"),
    ],
)
def test_a_refused_resume_changes_nothing(project, bank, word, said):
    workflow = project.load(CHAIN, tools=bank.tools)
    bank.fail("last", "tool")
    run_id = workflow.run().run_id
    with pytest.raises(yamldag.Refused, match=said):
        workflow.resume(run_id, **word)
    assert workflow.resume(run_id).status == "succeeded"
    assert (bank.paid, bank.reads["first"]) == (["charge first"], 1)


def test_a_rerun_takes_its_dependants_with_it(project, bank):
    workflow = project.load(CHAIN, tools=bank.tools)
    workflow.resume(workflow.run().run_id, rerun=["first", "charge"])
    assert (len(bank.paid), dict(bank.reads)) == (2, {"first": 2, "last": 2})


def test_a_handler_of_a_lasting_doubt_is_no_obstacle(project, bank):
    workflow = project.load(
        """
        nodes:
          charge: {tool: pay, args: {name: charge}}
          ship: {tool: read, args: {name: ship}, needs: charge}
          alert: {tool: pay, args: {name: alert}, needs: ship, join: any_failed}
        """,
        tools=bank.tools,
    )
    bank.fail("charge", "timeout")
    assert states(workflow.resume(workflow.run().run_id)) == {
        "charge": "failed",
        "ship": "canceled",
        "alert": "success",
    }
    assert bank.paid == ["charge", "alert"]


def test_a_loop_keeps_its_place_and_its_items(project, bank, monkeypatch):
    monkeypatch.setenv("ORDERS", "a,b,c")
    workflow = project.load(LOOP.replace("[a, b, c]", "$<env.ORDERS | split(',')>"), tools=bank.tools)
    bank.fail("b", "tool")
    run_id = workflow.run().run_id
    monkeypatch.setenv("ORDERS", "z")
    assert workflow.resume(run_id).nodes["refund"].output == ["receipt a", "receipt b", "receipt c"]
    assert bank.paid == ["a", "c", "b"]


def test_naming_a_failed_loop_repeats_only_its_calls_in_doubt(project, bank):
    workflow = project.load(LOOP, tools=bank.tools)
    bank.fail("b", "timeout")
    assert workflow.resume(workflow.run().run_id, rerun=["refund"]).status == "succeeded"
    assert bank.paid == ["a", "b", "c", "b"]


def test_equal_items_are_each_paid(project, bank):
    workflow = project.load(LOOP.replace("[a, b, c]", "[a, a]"), tools=bank.tools)
    bank.fail("a", "tool")
    workflow.resume(workflow.run().run_id)
    assert bank.paid == ["a", "a"]


def test_results_and_spellings_of_a_finished_loop_survive(project, bank):
    workflow = project.load(
        """
        nodes:
          test: {foreach: [3.10], tool: value, args: {value: python$<item>}}
          gate: {tool: read, args: {name: gate}}
          sum:
            needs: gate
            tool: value
            args:
              value: $<test.results[0].item> $<test.results[0].output>
        """,
        tools=bank.tools,
    )
    bank.fail("gate", "tool")
    assert workflow.resume(workflow.run().run_id).nodes["sum"].output == "3.10 python3.10"


def test_finally_runs_at_each_end_of_nodes(project, bank):
    workflow = project.load(CHAIN + "finally:\n  tell: {tool: pay, args: {name: $<run.status>}}\n", tools=bank.tools)
    bank.fail("first", "tool")
    run_id = workflow.run().run_id
    for _ in range(2):
        workflow.resume(run_id)
    assert bank.paid == ["failed", "charge first", "succeeded"]


def test_run_time_and_keys_are_unchanged(project):
    seen = []

    @yamldag.tool
    async def note(facts: list):
        seen.append(facts)
        assert len(seen) > 1

    workflow = project.load(
        "nodes:\n  a: {tool: note, args: {facts: [$<run.time>, $<run.dir>, $<this.key>]}}", tools=[note]
    )
    workflow.resume(workflow.run().run_id)
    assert seen[0] == seen[1]


SENSITIVE = """
nodes:
  token: {tool: TOOL, args: {name: t0ken-of-the-day}, sensitive: true}
  charge: {tool: pay, args: {name: charge $<token.output | length>}}
  use: {tool: read, args: {name: use, gives: $<token.output | length>}}
"""


def test_a_sensitive_output_is_fetched_again_without_disturbing_those_who_used_it(project, bank):
    workflow = project.load(SENSITIVE.replace("TOOL", "read"), tools=bank.tools)
    bank.fail("use", "tool")
    report = workflow.resume(workflow.run().run_id)
    assert (report.nodes["use"].output, bank.reads["t0ken-of-the-day"], len(bank.paid)) == (16, 2, 1)
    workflow.resume(report.run_id)
    assert bank.reads["t0ken-of-the-day"] == 2


def test_a_sensitive_call_with_an_effect_needs_a_word_to_be_made_again(project, bank):
    workflow = project.load(SENSITIVE.replace("TOOL", "pay"), tools=bank.tools)
    bank.fail("use", "tool")
    run_id = workflow.run().run_id
    with pytest.raises(yamldag.Refused, match="--rerun token"):
        workflow.resume(run_id)
    assert workflow.resume(run_id, rerun=["token"]).status == "succeeded"
    assert bank.paid.count("charge 24") == 1


@pytest.mark.parametrize("listed_later", [["alice", "bobby"], ["bobby", "alice"], ["alice"]])
def test_sensitive_items_are_told_apart(project, bank, listed_later):
    due = ["alice", "bobby"]

    @yamldag.tool(idempotent=True)
    async def customers():
        return due

    workflow = project.load(
        """
        nodes:
          list: {tool: customers, sensitive: true}
          refund: {tool: pay, foreach: $<list.output>, args: {name: $<item>}}
        """,
        tools=[*bank.tools, customers],
    )
    bank.fail("alice", "tool")
    run_id = workflow.run().run_id
    due[:] = listed_later
    assert (workflow.resume(run_id).status, bank.paid) == ("succeeded", ["bobby", "alice"])


RELISTED = {
    "a call": "tool: pay, args: {name: $<item.name>}",
    "a child": "tool: workflow, args: {file: child.yaml, inputs: {name: $<item.name>}}",
}


def relisted(project, bank, cards, body=RELISTED["a call"]):
    @yamldag.tool(idempotent=True)
    async def fetch_cards():
        return cards

    project.write("child.yaml", "inputs: {name: {}}\nnodes:\n  a: {tool: pay, args: {name: $<inputs.name>}}")
    return project.load(
        f"nodes:\n  cards: {{tool: fetch_cards, sensitive: true}}\n  refund: {{foreach: $<cards.output>, {body}}}",
        tools=[*bank.tools, fetch_cards],
    )


@pytest.mark.parametrize("body", RELISTED.values(), ids=RELISTED)
@pytest.mark.parametrize("first_word", [[], ["refund"]])
def test_an_item_that_acted_and_comes_back_with_other_values_is_not_paid_again(project, bank, body, first_word):
    cards = [{"name": "alice-token-1"}, {"name": "bobby-token-1"}]
    workflow = relisted(project, bank, cards, body)
    bank.fail("bobby-token-1", "tool")
    run_id = workflow.run().run_id
    cards[:] = [{"name": "alice-token-2"}, {"name": "bobby-token-2"}]
    for rerun in (first_word, []):
        report = workflow.resume(run_id, rerun=rerun)
        assert "--rerun refund" in report.nodes["refund"].error["message"]
        assert bank.paid == ["alice-token-1"]
    del cards[0]
    assert workflow.resume(run_id, rerun=["refund"]).status == "succeeded"
    assert bank.paid == ["alice-token-1", "bobby-token-2"]


def test_a_sensitive_list_may_grow_while_the_items_that_acted_are_still_in_it(project, bank):
    cards = [{"name": "alice"}, {"name": "bobby"}]
    workflow = relisted(project, bank, cards)
    bank.fail("bobby", "tool")
    run_id = workflow.run().run_id
    cards.insert(0, {"name": "carol"})
    assert (workflow.resume(run_id).status, sorted(bank.paid)) == ("succeeded", ["alice", "bobby", "carol"])


def test_a_sensitive_list_may_change_while_no_item_has_acted(project, bank):
    cards = [{"name": "alice-token-1"}]
    workflow = relisted(project, bank, cards)
    bank.fail("alice-token-1", "tool")
    run_id = workflow.run().run_id
    cards[:] = [{"name": "alice-token-2"}]
    assert (workflow.resume(run_id).status, bank.paid) == ("succeeded", ["alice-token-2"])


@pytest.mark.parametrize(("step", "paid"), [(1, ["alice", "bobby"]), (-1, ["alice"])])
def test_an_item_named_by_position_in_a_sensitive_list_is_never_another_one(project, bank, step, paid):
    cards = [{"name": "alice"}, {"name": "bobby"}]
    workflow = relisted(project, bank, cards, RELISTED["a call"] + ", on_failure: degrade")
    bank.fail("bobby", "tool")
    run_id = workflow.run().run_id
    cards[:] = cards[::step]
    workflow.resume(run_id, rerun=["refund[1]"])
    assert bank.paid == paid


WITH_TOKEN = """
nodes:
  token: {tool: fresh_token, sensitive: true}
  charge: {tool: pay, args: {name: $<token.output>}}
  last: {tool: read, args: {name: last}, needs: charge}
"""
EDITS = {
    "renamed": ("charge", "collect"),
    "given a condition": ("tool: pay,", "tool: pay, when: 1 == 1,"),
    "made a loop": ("tool: pay,", "tool: pay, foreach: [1],"),
}


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_fresh_token_does_not_make_an_edited_payment_a_new_one(project, bank, edit, in_child):
    tokens = iter(["token-one", "token-two"])

    @yamldag.tool(idempotent=True)
    async def fresh_token():
        return next(tokens)

    def load(text):
        project.write("child.yaml", text)
        caller = "nodes:\n  c: {tool: workflow, args: {file: child.yaml}}"
        return project.load(caller if in_child else text, tools=[*bank.tools, fresh_token])

    bank.fail("last", "tool")
    run_id = load(WITH_TOKEN).run().run_id
    edited, charge = load(WITH_TOKEN.replace(*edit)), "c/charge" if in_child else "charge"
    with pytest.raises(yamldag.Refused, match=f"--rerun {charge}"):
        edited.resume(run_id, reload=True)
    assert bank.paid == ["token-one"]
    assert edited.resume(run_id, reload=True, rerun=[charge]).status == "succeeded"
    assert bank.paid == ["token-one", "token-two"]
