"""A run is stopped on both sides of each of its commits. Resuming must match an uninterrupted run."""

import os
import random
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import pytest
from support.bank import answer

import yamldag
from yamldag.record.committer import Committer

CHILD = """
inputs:
  host: {type: string}
nodes:
  fetch: {tool: read, args: {name: fetch $<inputs.host>}}
  install: {tool: pay, args: {name: install $<fetch.output>}}
outputs:
  said: $<install.output>
"""
WORKFLOW = """
defaults: {retry: {times: 2, delay: 1ms}}
nodes:
  orders: {tool: read, args: {name: orders, gives: [a, b, c]}}
  flaky: {tool: read, args: {name: flaky}}
  refund:
    foreach: $<orders.output>
    tool: pay
    retry: {times: 2, delay: 1ms}
    args: {name: refund $<item>}
  gate: {tool: approval, needs: [flaky]}
  deploy:
    needs: gate
    foreach: [x, y]
    tool: workflow
    args: {file: child.yaml, inputs: {host: $<item>}}
  bill: {tool: pay, once: january, args: {name: bill $<refund.output | length>}}
outputs:
  all: [$<refund.output>, $<deploy.output>, $<bill.output>, $<flaky.output>]
"""


def see_it_through(workflow, report, bank):
    """Do what a careful operator would: approve, and settle each doubt by checking the tools' own log."""
    for _ in range(6):
        if report.status == "succeeded":
            return report
        with suppress(yamldag.Refused):
            answer(report.run_id)
        asked = {node.id: node.args["name"] for node in report.record.nodes.values() if node.in_doubt and node.effect}
        done = {node: f"receipt {name}" for node, name in asked.items() if name in bank.paid}
        report = workflow.resume(report.run_id, done=done, rerun=[node for node in asked if node not in done])
    raise AssertionError(report.brief())


@pytest.mark.parametrize("seed", range(3))
def test_a_run_stopped_at_any_commit_resumes_to_the_straight_result(project, bank, monkeypatch, seed):
    rng = random.Random(seed)
    project.write("child.yaml", CHILD)
    workflow = project.load(WORKFLOW, tools=bank.tools)
    bank.fail("flaky", "transient", "timeout")
    bank.fail(f"refund {rng.choice('abc')}", "transient")
    moments, write = [], Committer._write

    def snapshot():
        home = project.root / f"moment{len(moments)}"
        home.mkdir()
        with (
            closing(sqlite3.connect(".yamldag/journal.db")) as source,
            closing(sqlite3.connect(home / "journal.db")) as copy,
        ):
            source.backup(copy)
        moments.append((home, list(bank.paid)))

    def write_between_snapshots(*args, **kwargs):
        snapshot()
        write(*args, **kwargs)
        snapshot()

    with monkeypatch.context() as patch:
        patch.setattr(Committer, "_write", write_between_snapshots)
        straight = see_it_through(workflow, workflow.run(concurrency=1 + seed * 2), bank)
    wanted = Counter(bank.paid)
    assert len(moments) > 20 and set(wanted.values()) == {1}

    for home, paid in moments:
        os.rename(".yamldag", f"{home}.before")
        os.rename(home, ".yamldag")
        bank.paid[:] = paid
        resumed = see_it_through(workflow, workflow.resume(straight.run_id), bank)
        assert resumed.outputs == straight.outputs
        assert Counter(bank.paid) == wanted
        assert {node.status for node in resumed.nodes.values()} == {"success"}
        assert resumed.nodes.keys() == straight.nodes.keys()
