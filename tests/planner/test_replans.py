import anyio
from support.patches import add, scripted, update
from support.project import states
from support.virtual_clock import run_on_virtual_clock

MOVED = """
description: Report on the benchmark.
planner: {replan: 2}
nodes:
  source: {tool: pay, args: {name: source}}
  bench: {tool: read, args: {name: old}}
  report: {tool: value, args: {value: $<source.output> $<bench.output>}}
outputs: {report: $<report.output>}
"""


def test_an_updated_node_runs_again_and_finished_work_does_not(project, bank):
    bank.fail("old", "tool")
    planner = scripted([update("bench", args={"name": "new"})])
    report = project.run(MOVED, tools=bank.tools, planner=planner)
    assert (report.status, report.outputs, bank.paid) == ("succeeded", {"report": "receipt source new"}, ["source"])
    assert (report.nodes["bench"].origin, report.nodes["bench"].attempts) == ("model", 2)
    assert [(patch["origin"], patch["trigger"]) for patch in report.patches] == [("model", "failure")]
    [request] = planner.requests
    assert (request.trigger, request.instruction) == ("failure", "Report on the benchmark.")
    assert "planned tool" in request.report and request.nodes["bench"]["args"] == {"name": "old"}
    assert "read" in request.tools and "pay" not in request.tools


def test_a_refusal_is_sent_back_and_then_the_node_fails(project, bank):
    bank.fail("old", "tool")
    planner = scripted(*[[update("bench", needs="report")]] * 3)
    report = project.run(MOVED, tools=bank.tools, planner=planner)
    assert states(report) == {"source": "success", "bench": "failed", "report": "canceled"}
    assert len(planner.requests) == 3 and "bench -> report -> bench" in planner.requests[1].problems[0]


def test_replans_run_out(project, bank):
    for name in ("old", "second", "third"):
        bank.fail(name, "tool")
    planner = scripted(*([update("bench", args={"name": name})] for name in ("second", "third", "fourth")))
    assert project.run(MOVED, tools=bank.tools, planner=planner).status == "failed"
    assert len(planner.requests) == 2


def test_a_failed_node_that_is_removed_or_retooled_ends_degraded_also_after_a_resume(project, bank):
    workflow = project.load(MOVED, tools=bank.tools)
    for ops, text in [
        ([{"op": "remove", "id": "bench"}, update("report", args={"value": "alone"})], "alone"),
        ([update("bench", tool="value", args={"value": "guess"})], "receipt source guess"),
    ]:
        bank.fail("old", "tool")
        report = workflow.run(planner=scripted(ops))
        for each in (report, workflow.resume(report.run_id)):
            assert (each.status, states(each)["bench"], each.outputs["report"]) == ("partial_success", "degraded", text)


def test_other_branches_continue_during_a_replan(project, bank):
    reads_during_replan = []

    async def planner(request):
        await anyio.sleep(120)
        reads_during_replan.append(bank.reads["later"])

    bank.fail("old", "tool")
    workflow = """
        planner: {replan: 1}
        nodes:
          bench: {tool: read, args: {name: old}, on_failure: degrade, fallback: 0, estimate: 9}
          nap: {tool: sleep, args: {for: 1m}}
          later: {tool: read, args: {name: later}, needs: nap}
        """
    report = run_on_virtual_clock(project.load(workflow, tools=bank.tools), planner=planner, concurrency=1)
    assert (states(report)["bench"], reads_during_replan) == ("degraded", [1])


def test_one_patch_may_repair_two_failures_and_revive_what_they_canceled(project, bank):
    bank.fail("a", "tool")
    bank.fail("b", "tool")
    planner = scripted([], [update("a", args={"name": "a2"}), update("b", args={"name": "b2"})])
    workflow = project.load(
        """
        planner: {replan: 5}
        nodes:
          a: {tool: read, args: {name: a}}
          after_a: {tool: value, args: {value: $<a.output>}}
          nap: {tool: sleep, args: {for: 1m}}
          b: {tool: read, args: {name: b}, needs: nap}
        """,
        tools=bank.tools,
    )
    report = run_on_virtual_clock(workflow, planner=planner)
    assert (report.status, report.nodes["after_a"].output, len(planner.requests)) == ("succeeded", "a2", 2)


def test_a_failed_assert_cancels_what_waited_on_it_while_another_way_is_added(project):
    planner = scripted([add("other", tool="value", args={"value": "$<data.output>"})])
    report = project.run(
        """
        planner: {replan: 1}
        nodes:
          data: {tool: value, args: {value: 3}}
          enough: {tool: assert, args: {that: data.output > 5}}
          use: {tool: value, args: {value: 1}, needs: enough}
        """,
        planner=planner,
    )
    assert states(report) == {"data": "success", "enough": "failed", "use": "canceled", "other": "success"}


def test_a_repaired_loop_keeps_its_finished_items(project, bank):
    bank.fail("b", "tool")
    report = project.run(
        "planner: {replan: 1, tools: pay}\nnodes:\n  each: {foreach: [a, b], tool: pay, args: {name: $<item>}}",
        tools=bank.tools,
        planner=scripted([update("each", args={"amount": 2})]),
    )
    assert (report.nodes["each"].output, bank.paid) == (["receipt a", "receipt b"], ["a", "b"])


def test_a_failed_loop_takes_a_new_list_and_redoes_no_item(project, bank):
    bank.fail("b", "tool")
    text = "planner: {replan: 1}\nnodes:\n  each: {foreach: [a, b, c], tool: read, args: {name: $<item>}}"
    workflow = project.load(text, tools=bank.tools)
    report = workflow.run(planner=scripted([update("each", foreach=["c", "d"])]))
    assert states(report) == {"each": "success", "each[0]": "success", "each[1]": "success"}
    assert workflow.resume("last", rerun=["each[1]"]).nodes["each"].output == report.nodes["each"].output
    assert dict(bank.reads) == {"a": 1, "b": 1, "c": 1, "d": 2}


def test_a_loop_whose_items_have_acted_keeps_its_list(project, bank):
    bank.fail("b", "tool")
    planner = scripted([update("each", foreach=["c"])], [update("each", foreach=["a", "b"], args={"amount": 2})])
    text = "planner: {replan: 1, tools: pay}\nnodes:\n  each: {foreach: [a, b], tool: pay, args: {name: $<item>}}"
    assert (project.run(text, tools=bank.tools, planner=planner).status, bank.paid) == ("succeeded", ["a", "b"])


def test_a_call_in_doubt_is_never_sent_to_the_planner(project, bank):
    bank.fail("source", "timeout")
    planner = scripted()
    assert project.run(MOVED, tools=bank.tools, planner=planner).status == "failed"
    assert planner.requests == []


def test_a_resume_runs_the_stored_patch_and_asks_nobody(project, bank):
    bank.fail("old", "tool")
    bank.fail("new", "tool")
    workflow = project.load(MOVED, tools=bank.tools)
    failed = workflow.run(planner=scripted([update("bench", args={"name": "new"})]))
    report = workflow.resume(failed.run_id)
    assert (report.outputs, len(report.patches)) == ({"report": "receipt source new"}, 1)
