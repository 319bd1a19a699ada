"""Work on a large value happens off the event loop, and takes no result away from a call that has finished."""

import asyncio
import threading

import pytest

import yamldag
from yamldag.core import limits
from yamldag.language.jinja import sandbox

ROWS = limits.LARGE_PARTS + 1
READERS = {
    "an argument": "tool: value, args: {value: '$<rows.output | sum>'}",
    "a condition": "tool: value, args: {value: 1}, when: rows.output | sum > 0",
    "a list": "tool: value, args: {value: 1}, foreach: '$<rows.output | batch(5000)>'",
    "a template": "tool: template, args: {text: '{{ rows.output | sum }}'}",
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_an_expression_on_a_large_value_is_evaluated_in_a_thread(project, monkeypatch, reader):
    def noting(*args, real=sandbox.Evaluation):
        threads.add(threading.current_thread().name)
        return real(*args)

    @yamldag.tool(idempotent=True)
    async def rows():
        return list(range(ROWS))

    threads = set()
    text = f"nodes:\n  rows: {{tool: rows}}\n  a: {{{reader}}}\noutputs: {{n: $<rows.output | length>}}"
    workflow = project.load(text, tools=[rows])
    monkeypatch.setattr(sandbox, "Evaluation", noting)
    assert (workflow.run().outputs, threads) == ({"n": ROWS}, {"yamldag-call"})


def test_items_that_wait_for_a_thread_do_not_all_begin_before_a_stop(project, bank):
    bank.fail("0", "tool")
    node = {"foreach": "$<range(50)>", "tool": "pay", "on_failure": "stop", "args": {"name": "$<inputs.rows[item]>"}}
    workflow = yamldag.load({"inputs": {"rows": {"type": "array"}}, "nodes": {"pay": node}}, tools=bank.tools)
    assert workflow.run({"rows": list(range(ROWS))}, concurrency=1).status == "failed"
    assert bank.paid == []


def test_a_call_that_ends_while_the_loop_is_blocked_has_not_timed_out(run):
    async def call():
        await asyncio.sleep(0.5)
        await asyncio.sleep(0)  # Reading a result takes more than one iteration of the loop.

    async def block():
        await asyncio.sleep(0.1)
        asyncio.get_running_loop()._now += 2

    assert run("nodes: {a: {tool: call, timeout: 1s}, b: {tool: block}}", tools=[call, block]).status == "succeeded"
