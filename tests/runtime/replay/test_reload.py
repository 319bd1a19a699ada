import pytest

import yamldag

BEFORE = """
nodes:
  first: {tool: read, args: {name: first}}
  charge: {tool: pay, args: {name: charge}, needs: first}
  last: {tool: read, args: {name: last}, needs: charge}
"""
LOOP = "nodes:\n  refund: {foreach: [a, b, c], tool: pay, args: {name: $<item>}}\n"


def reload(project, bank, before, after, **word):
    run_id = project.run(before, tools=bank.tools).run_id
    return project.load(after, tools=bank.tools).resume(run_id, reload=True, **word)


def test_unchanged_nodes_keep_their_results(project, bank):
    bank.fail("last", "tool")
    after = BEFORE.replace("name: last", "name: mended").replace("needs: first", "needs: [first], timeout: 9s")
    report = reload(project, bank, BEFORE, after)
    assert (report.nodes["last"].output, bank.paid, bank.reads["first"]) == ("mended", ["charge"], 1)


def test_an_edit_above_a_payment_is_refused_until_the_payment_is_named(project, bank):
    with pytest.raises(yamldag.Refused, match="--rerun charge"):
        reload(project, bank, BEFORE, BEFORE.replace("name: first", "name: other"))
    assert bank.paid == ["charge"]


def test_a_renamed_payment_is_not_made_again(project, bank):
    after = BEFORE.replace("  charge:", "  bill:").replace("needs: charge", "needs: bill")
    report = reload(project, bank, BEFORE, after)
    assert (report.nodes["bill"].output, bank.paid, "charge" in report.nodes) == ("receipt charge", ["charge"], False)


def test_a_copy_of_a_payment_is_not_made_again(project, bank):
    report = reload(project, bank, BEFORE, BEFORE + "  again: {tool: pay, args: {name: charge}}\n")
    assert (report.status, bank.paid) == ("succeeded", ["charge"])


def test_a_doubt_follows_its_call_to_a_new_id(project, bank):
    bank.fail("charge", "timeout")
    after = BEFORE.replace("  charge:", "  bill:").replace("needs: charge", "needs: bill")
    report = reload(project, bank, BEFORE, after)
    assert report.nodes["bill"].error["in_doubt"]
    assert project.load(after, tools=bank.tools).resume(report.run_id, done={"bill": None}).status == "succeeded"
    assert bank.paid == ["charge"]


def test_an_edit_does_not_settle_a_doubt(project, bank):
    bank.fail("charge", "timeout")
    report = reload(project, bank, BEFORE, BEFORE.replace("name: charge", "name: charge, amount: 2"))
    assert report.nodes["charge"].error["in_doubt"] and bank.paid == ["charge"]


def test_items_that_move_are_known_by_their_calls(project, bank):
    bank.fail("b", "timeout")
    report = reload(project, bank, LOOP, LOOP.replace("[a, b, c]", "[new, c, a, b]"))
    assert [report.nodes[f"refund[{index}]"].status for index in range(4)] == ["success"] * 3 + ["failed"]
    assert bank.paid == ["a", "b", "c", "new"]


def test_mending_a_loop_does_not_pay_its_finished_items_again(project, bank):
    bank.fail("b", "tool")
    report = reload(project, bank, LOOP, LOOP.replace("name: $<item>", "name: $<item>, amount: 2"), keep="refund")
    assert (report.status, bank.paid) == ("succeeded", ["a", "c", "b"])


def test_edits_in_children_templates_and_defaults_count(project, bank):
    def write(version):
        project.write("page.j2", f"page {version}")
        project.write(
            "child.yaml",
            f"""
            nodes:
              same: {{tool: pay, args: {{name: same}}}}
              edited: {{tool: value, args: {{value: {version}}}}}
            outputs: {{it: $<edited.output>}}
            """,
        )
        return f"""
            inputs: {{size: {version}}}
            nodes:
              child: {{tool: workflow, args: {{file: child.yaml}}}}
              page: {{tool: template, args: {{file: page.j2}}}}
              size: {{tool: value, args: {{value: $<inputs.size>}}}}
            outputs: {{all: [$<child.output.it>, $<page.output>, $<size.output>]}}
            """

    run_id = project.run(write(1), tools=bank.tools).run_id
    edited = project.load(write(2), tools=bank.tools)
    assert edited.resume(run_id).outputs == {"all": [1, "page 1", 1]}
    assert edited.resume(run_id, reload=True).outputs == {"all": [2, "page 2", 2]}
    assert (edited.resume(run_id).outputs, bank.paid) == ({"all": [2, "page 2", 2]}, ["same"])


def test_a_call_with_another_secret_is_another_call_and_a_rotated_one_is_not(project, bank, monkeypatch):
    def paying(**secrets):
        nodes = "".join(f"\n  {node}: {{tool: pay, args: {{name: $<secrets.{s}>}}}}" for node, s in secrets.items())
        return project.load(f"secrets: [A, B]\nnodes:{nodes}", tools=bank.tools)

    monkeypatch.setenv("A", "first-hook")
    monkeypatch.setenv("B", "second-hook")
    run_id = paying(one="A").run().run_id
    monkeypatch.setenv("A", "rotated-hook")
    paying(other="B", renamed="A").resume(run_id, reload=True)
    assert bank.paid == ["first-hook", "second-hook"]


def test_naming_an_item_does_not_free_the_one_that_an_edit_moves_to_its_place(project, bank):
    text = "nodes:\n  each: {tool: pay, foreach: [ITEMS], args: {name: $<item>}}"
    run_id = project.run(text.replace("ITEMS", "a, b"), tools=bank.tools).run_id
    project.load(text.replace("ITEMS", "b, a"), tools=bank.tools).resume(run_id, reload=True, rerun=["each[0]"])
    assert sorted(bank.paid) == ["a", "a", "b"]


@pytest.mark.parametrize(
    "after",
    [
        BEFORE.replace("name: charge", "name: charge, amount: 2"),
        BEFORE.replace("tool: pay,", "tool: pay, when: 1 == 1,"),
        BEFORE.replace("tool: pay,", "tool: pay, foreach: [1],"),
        BEFORE.replace("tool: pay,", "tool: read,"),
        "nodes: {first: {tool: read, args: {name: first}}}",
    ],
)
def test_a_payment_that_is_changed_or_removed_must_be_named(project, bank, after):
    run_id = project.run(BEFORE, tools=bank.tools).run_id
    edited = project.load(after, tools=bank.tools)
    with pytest.raises(yamldag.Refused, match="--keep charge"):
        edited.resume(run_id, reload=True)
    for keep in (["charge"], []):
        assert (edited.resume(run_id, reload=True, keep=keep).status, bank.paid) == ("succeeded", ["charge"])


def test_a_payment_that_is_renamed_and_changed_can_be_named_as_one(project, bank):
    after = (
        BEFORE.replace("  charge:", "  bill:")
        .replace("needs: charge", "needs: bill")
        .replace("name: charge", "name: x")
    )
    with pytest.raises(yamldag.Refused, match="--keep OLD=NEW"):
        reload(project, bank, BEFORE, after)
    report = project.load(after, tools=bank.tools).resume("last", reload=True, keep="charge=bill")
    assert (report.nodes["bill"].output, bank.paid) == ("receipt charge", ["charge"])


@pytest.fixture
def keys():
    """A tool that notes its item and `this.key`, and fails for the item b the first time."""

    @yamldag.tool
    async def note(item: str, key: str):
        seen.append((item, key))
        assert item != "b" or seen.count((item, key)) > 1
        return item

    seen = []
    return [note], seen


KEYED = """
nodes:
  NAME: {tool: note, foreach: ITEMS, args: {item: $<item>, key: $<this.key>}}
  after: {tool: value, args: {value: "$<NAME.output | join>"}}
"""


def test_an_item_keeps_its_key_through_a_rename_and_a_new_list_and_no_other_gets_it(project, keys):
    tools, seen = keys
    run_id = project.run(KEYED.replace("NAME", "pay").replace("ITEMS", "[a, b]"), tools=tools).run_id
    renamed = KEYED.replace("NAME", "bill")
    project.load(renamed.replace("ITEMS", "[a, b]"), tools=tools).resume(run_id, reload=True)
    report = project.load(renamed.replace("ITEMS", "[c, b, a]"), tools=tools).resume(run_id, reload=True)
    assert [item for item, _ in seen] == ["a", "b", "b", "c"] and len({key for _, key in seen}) == 3
    assert report.nodes["after"].output == "cba"


def test_a_mapping_that_has_acted_may_be_the_new_item_with_other_values(project, bank):
    text = "nodes:\n  refund: {foreach: [{id: a, sum: 5}, {id: b, sum: 5}], tool: pay, args: {name: $<item.id>}}"
    with pytest.raises(yamldag.Refused, match="--keep refund"):
        reload(project, bank, text, text.replace("a, sum: 5", "a, sum: 6"))
    project.load(text.replace("a, sum: 5", "a, sum: 6"), tools=bank.tools).resume("last", reload=True, keep="refund")
    assert bank.paid == ["a", "b"]


def test_rerun_clears_a_degraded_child_whose_doubtful_node_an_edit_has_removed(project, bank):
    kept = "nodes:\n  a: {tool: read, args: {name: a}}\n"
    parent = "nodes: {child: {tool: workflow, args: {file: child.yaml}}}"
    project.write("child.yaml", kept + "  b: {tool: pay, args: {name: b}, on_failure: degrade}")
    bank.fail("b", "timeout")
    run_id = project.load(parent, tools=bank.tools).run().run_id
    project.write("child.yaml", kept)
    workflow = project.load(parent, tools=bank.tools)
    workflow.resume(run_id, reload=True, keep=["child/b"])
    assert (workflow.resume(run_id, rerun=["child"]).status, bank.paid) == ("succeeded", ["b"])
