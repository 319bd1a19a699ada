"""Stops a payout at every commit, resumes it, and holds its undo calls, reservations and state against a bank's books.

The payout pays, fails its check, is rolled back, pays again and succeeds. A stop is a copy of the journal and of the
books, taken just before or just after a commit: what a kill at that moment would leave.
"""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import yamldag
from yamldag.record.committer import Committer

HOME = Path(".yamldag")
# No two sets of these have the same sum, and the limit leaves room for no more than all of them.
AMOUNTS = {"deposit": 1, "a": 2, "b": 4, "fee": 8}
TOTAL = sum(AMOUNTS.values())
NEEDS = {"a": ["deposit"], "b": ["deposit"], "fee": ["a", "b"]}
RULE = f"""
match: {{tool: move}}
when: target.args.action == 'pay'
limit: {{sum: target.args.amount, window: 1h, max: {TOTAL}}}
"""
CONFIRM = """
    confirm:
      tool: find
      delay: 1ms
      args: {key: $<this.key>}
      took_effect: this.output
      output: $<this.key>
"""
PROJECT = """
tools:
  charge:
    params: {name: {type: string}, amount: {type: integer}}
    tool: move
    args: {action: pay, name: $<params.name>, amount: $<params.amount>, key: $<this.key>}
    retry: {times: 2, delay: 1ms}
    # confirm
  refund:
    params: {name: {type: string}, receipt: {type: string}}
    tool: move
    args: {action: refund, name: $<params.name>, receipt: $<params.receipt>, key: $<this.key>}
    retry: {times: 2, delay: 1ms}
    # confirm
"""
CHILD = """
nodes:
  fee:
    tool: charge
    args: {name: fee, amount: 8}
    undo: {tool: refund, args: {name: fee, receipt: $<this.output>}}
  check: {needs: fee, tool: check}
"""
WORKFLOW = """
state:
  runs: {default: 0, next: $<state.runs + 1>}
  receipt: {next: $<deposit.output>}
nodes:
  deposit:
    tool: charge
    once: deposit-$<state.runs>
    args: {name: deposit, amount: 1}
    undo: {tool: refund, args: {name: deposit, receipt: $<this.output>}}
  invoices:
    needs: deposit
    foreach: [{name: a, amount: 2}, {name: b, amount: 4}]
    tool: charge
    args: {name: $<item.name>, amount: $<item.amount>}
    undo: {tool: refund, args: {name: $<item.name>, receipt: $<this.output>}}
  close: {needs: invoices, tool: workflow, args: {file: child.yaml}}
"""
PROBE = {"nodes": {"probe": {"tool": "move", "args": {"action": "pay", "name": "x", "key": "x", "amount": 1}}}}


class Entry(NamedTuple):
    action: str
    name: str
    key: str
    receipt: str


class Stop(NamedTuple):
    journal: bytes
    books: tuple[Entry, ...]


def standing(books):
    """Returns the receipt of each payment that is not refunded. Fails on one made twice or out of order."""
    paid = {}
    for action, name, key, receipt in books:
        if action == "pay":
            assert name not in paid, f"{name} was paid twice: {books}"
            assert paid.keys() >= set(NEEDS.get(name, ())), f"{name} was paid too early: {books}"
            paid[name] = key
        elif action == "refund":
            assert paid.pop(name, None) == receipt, f"{name} was refunded twice: {books}"
            assert not any(name in NEEDS.get(each, ()) for each in paid), f"{name} was refunded too early: {books}"
    return paid


class Payout:
    """Works in the current folder. With `confirms` the tools settle their own doubt, and otherwise a person does."""

    def __init__(self, confirms, concurrency):
        self.books, self._confirms, self._concurrency = [], confirms, concurrency

        @yamldag.tool
        async def move(action: str, name: str, key: str, amount: int = 0, receipt: str = ""):
            if name == "a" and (declined := Entry(f"declined {action}", name, "", "")) not in self.books:
                self.books.append(declined)
                raise yamldag.CallError("transient", "try again")
            self.books.append(Entry(action, name, key, receipt))
            if name == "b" and confirms:
                raise yamldag.CallError("timeout", "the answer was lost")
            return key

        @yamldag.tool(idempotent=True)
        async def find(key: str):
            return any(entry.key == key for entry in self.books)

        @yamldag.tool(idempotent=True)
        async def check():
            if not any(entry[:2] == ("refund", "deposit") for entry in self.books):
                raise yamldag.CallError("tool", "the books do not balance")

        Path("rules").mkdir()
        Path("rules/cap.yaml").write_text(RULE)
        Path("yamldag.yaml").write_text(PROJECT.replace("\n    # confirm\n", CONFIRM) if confirms else PROJECT)
        Path("child.yaml").write_text(CHILD)
        Path("w.yaml").write_text(WORKFLOW)
        self._workflow, self._probe = (yamldag.load(each, tools=[move, find, check]) for each in ("w.yaml", PROBE))

    def run_straight(self):
        """Returns the stops of a run that is never killed."""
        with self._recording() as stops:
            report = self._workflow.run(concurrency=self._concurrency)
            self._run_id = report.run_id
            self._finish(report)
        assert Counter(entry.action for entry in self.books if entry.key) == {"pay": 8, "refund": 4}
        self._check_end()
        return stops

    def resume_from(self, stop):
        """Checks a stop and the resumes that follow it, and returns their stops."""
        shutil.rmtree(HOME)
        HOME.mkdir()
        (HOME / "journal.db").write_bytes(stop.journal)
        self.books[:] = stop.books
        self._check_journal(is_settled=False)
        with self._recording() as stops:
            self._finish(self._workflow.resume(self._run_id))
        self._check_end()
        return stops

    def _finish(self, report):
        for _ in range(6):
            doubts = {node.id: node.args for node in report.record.nodes.values() if node.needs_settling}
            assert not (doubts and self._confirms), f"a person was asked: {report.brief()}"
            self._check_journal(is_settled=not doubts)
            if report.status == "succeeded":
                return
            paid = standing(self.books)
            assert doubts or not paid, f"an undo is lost: {paid} stand after {report.brief()}"
            # A payment took effect if it stands, and a refund if its payment does not.
            done = {
                node: paid.get(args["name"])
                for node, args in doubts.items()
                if (args["name"] in paid) != ("receipt" in args)
            }
            report = self._workflow.resume(self._run_id, done=done, rerun=[node for node in doubts if node not in done])
        raise AssertionError(f"it never succeeds: {report.brief()}")

    def _check_journal(self, is_settled):
        paid = standing(self.books)
        with closing(sqlite3.connect(HOME / "journal.db")) as journal:
            reserved = [int(each) for (each,) in journal.execute("SELECT amount FROM reservations WHERE is_started")]
            state = dict(journal.execute("SELECT name, value ->> 0 FROM state"))
            has_succeeded = journal.execute("SELECT * FROM events WHERE batch LIKE '%\"succeeded\"%'").fetchall()
        owed = {AMOUNTS[name] for name in paid}
        assert len(reserved) == len(set(reserved)), f"an amount is reserved twice: {reserved}"
        assert owed <= set(reserved), f"a reservation is lost: {reserved} for {paid}"
        assert not is_settled or owed == set(reserved), f"a reservation is not released: {reserved} for {paid}"
        wanted = {"runs": 1, "receipt": paid.get("deposit")} if has_succeeded else {}
        assert state == wanted, f"the state is {state}, and should be {wanted}"

    def _check_end(self):
        keys = [entry.key for entry in self.books if entry.key]
        assert len(keys) == len(set(keys)), f"a key was used twice: {self.books}"
        assert standing(self.books).keys() == AMOUNTS.keys(), f"a payment is lost: {self.books}"
        assert f"{TOTAL} of that is used" in self._probe.run().error

    @contextmanager
    def _recording(self):
        stops, write = {}, Committer._write

        def copy():
            with closing(sqlite3.connect(HOME / "journal.db")) as journal:
                stops[Stop(journal.serialize(), tuple(self.books))] = None

        def write_between_copies(*args, **kwargs):
            copy()
            write(*args, **kwargs)
            copy()

        with patch.object(Committer, "_write", write_between_copies):
            yield stops
