"""Histories whose workflows also use the controls, and in which people cancel runs.

An undo is a payment whose name ends in `@undo`, so all the promises of `history_ledger.py` hold for it too.
"""

import asyncio
import os
import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import ClassVar
from unittest import mock

from support.histories import History, show
from support.history_ledger import Ledger, is_within
from support.history_workflows import PAYMENT_TOOLS, Author, Node

import yamldag
from yamldag.record import saved_state
from yamldag.record.folder import StateFolder
from yamldag.runtime.replay.options import ResumeOptions
from yamldag.runtime.session import Session
from yamldag.service.runs import RunService, stored_run

UNDO = "@undo"
BAD = ("failed", "canceled")


def scope_of(name):
    """The name of the child workflow that holds a node, or "" at the top."""
    return name.rpartition("/")[0]


def predecessors(node):
    for each in (*node.needs, *node.reads.values(), *[node.items] * isinstance(node.items, Node)):
        yield each
        yield from predecessors(each)


class ControlsAuthor(Author):
    # These keep the graph as it is, so that the ledger knows each node's dependants in every run.
    EDITS = ("YAML comment", "note", "amount")
    LIST_EDITS = ("reorder a list",)

    def __init__(self, rng, tally, is_plain):
        self.limit = rng.randint(1, 6) if rng.random() < 0.35 else None
        super().__init__(rng, tally, is_plain)
        if self.limit:
            limit = {"sum": "target.args.amount | int", "window": "24h", "max": self.limit}
            self.rules["cap"] = {"match": {"tags": "capped"}, "limit": limit}
        if rng.random() < 0.5:
            self.main_keys = {"name": "main", "state": {"last": {"default": "", "next": "$<run.id>"}}}

    def add(self, file, section):
        node, rng = super().add(file, section), self.rng
        if is_payment(node):
            for key, share, value in (
                ("tags", 0.7 * bool(self.limit), ["capped"]),
                ("lock", 0.25, rng.choice("xy")),
                ("confirm", 0.3, confirm_of(node.written_name)),
            ):
                if rng.random() < share:
                    node.keys[key] = value
                    self.tally[f"node: {key}"] += 1
        if section == "nodes" and node.tool != "approval" and rng.random() < 0.65:
            args = {"name": node.written_name + UNDO} | ({"memo": "$<this.output>"} if is_payment(node) else {})
            node.keys["undo"] = {"tool": rng.choice(["pay"] * 5 + ["wire"]), "args": args}
            node.keys["undo"] |= rng.choice([{}, {}, {"retry": {"times": 1, "delay": 0}}])
            self.tally[f"node: undo on {node.tool}"] += 1
        return node


def confirm_of(name):
    call = {"tool": "find", "args": {"name": name, "key": "$<this.key>"}, "delay": 0}
    return call | {"took_effect": "this.output.found", "output": "$<this.output.receipt>"}


def is_payment(node):
    return node.tool in PAYMENT_TOOLS


class ControlsLedger(Ledger):
    def __init__(self, *args):
        super().__init__(*args)
        # By `scoped(name)`: the run that last made a payment, and the one that has undone it since.
        self.made_by, self.undone_by = {}, {}
        self._used_keys, self._undone_composites = set(), set()
        self.cancel, self.moments_to_cancel = None, None
        # The receipt for each `this.key`, and by `scoped(name)` the amounts that count toward the limit.
        self._receipts, self._capped = {}, defaultdict(list)
        self._named_again = set()
        self.tools.append(yamldag.tool(idempotent=True, name="find")(self._find))

    async def _find(self, name: str, key: str):
        """Answers a `confirm` as a bank would, by the key alone."""
        rng, fault = self._start_call(f"{name}@confirm", ["tool"])
        await self._pause(rng)
        if fault or self.is_killed:
            raise yamldag.CallError("tool", "planned failure", retryable=False)
        self.tally[f"confirm: {'found' if key in self._receipts else 'not found'}"] += 1
        if key in self._receipts:
            self.doubts.discard(self.scoped(name))
        return {"found": key in self._receipts, "receipt": self._receipts.get(key)}

    def allow_again(self, outer, is_in_doubt):
        """A call that is named with `--rerun` is no longer undone, and one that a person denies no longer counts."""
        super().allow_again(outer, is_in_doubt)
        for key in self.paid_within(outer):
            self._named_again.add(key)
            if is_in_doubt(key[1]):
                del self._capped[key][-1:]

    def _held_by(self, tool, name):
        node = self.nodes_in(name)[-1]
        return super()._held_by(tool, name) + Counter([node.keys["lock"]] if "lock" in node.keys else [])

    def scoped(self, name):
        return (self.run.number, name) if name.endswith(UNDO) else super().scoped(name)

    def in_effect(self, outer):
        """This run's payments that yamldag must undo: no person has denied them, asked for them again or kept them."""
        found = set(self.paid_within(outer)) - self._named_again - self.permits - self.kept
        return sorted(key[1] for key in found if self.made_by.get(key) == self.run.number)

    def undoable(self, scope):
        """The nodes with an undo in that child, each with the payments that it has in effect."""
        file = "child.yaml" if scope else "w.yaml"
        for node in (node for node in self.author.section(file, "nodes") if "undo" in node.keys):
            if is_payment(node):
                yield node, self.in_effect(f"{scope}/{node.label}")

    def watch(self, event):
        if event.node and not self.is_killed and "@" not in event.node:
            name = self.run.name_of(event.node)
            if event.kind == "undone":
                self._undone_composites.add((self.run.number, name))
            elif event.kind == "started" and (self.run.number, name) in self._undone_composites:
                self._undone_composites.remove((self.run.number, name))
                if not is_payment(self.nodes_in(name)[-1]):
                    self._forget_undo(name)
        super().watch(event)

    def allow_finally(self, name):
        if name.endswith(UNDO):
            return
        super().allow_finally(name)
        if self.nodes_in(name)[-1].section == "nodes" and not scope_of(name):
            # A child under `finally` does not undo what it did in an earlier pass.
            self._named_again.update(key for key in self.paid if self.nodes_in(key[1])[0].section == "finally")

    def _pass_moment(self):
        super()._pass_moment()
        if self.calls and self.moments_to_cancel is not None and not self.is_killed:
            self.moments_to_cancel -= 1
            if self.moments_to_cancel < 0:
                self.moments_to_cancel = None
                self.trace.append("    a person cancels")
                self.tally["cancel a live run"] += 1
                self.cancel()

    def _check_call(self, tool, name, key, arguments, token):
        super()._check_call(tool, name, key, arguments, token)
        self.require(key not in self._used_keys, "same key after an undo", name)
        if name.endswith(UNDO) and self.scoped(name) not in self.paid:
            undone = self.nodes_in(name)[-1]
            for node, names in self.undoable(scope_of(name)):
                is_dependant = any(each is undone for each in predecessors(node))
                self.require(not (is_dependant and names), "undone before a dependant", f"{name} before {names}")

    def _pay(self, payment, note):
        name, key = payment.name, self.scoped(payment.name)
        is_repeat = key in self.paid
        super()._pay(payment, note)
        if not name.endswith(UNDO):
            self.tally["payments: made again after an undo"] += self.undone_by.pop(key, None) is not None
            self.made_by[key] = self.run.number
            self._forget_undo(name)
            self._named_again.discard(key)
            self._receipts[self._name_keys[self.run.number, name]] = payment.receipt
            if "tags" in self.nodes_in(name)[-1].keys:
                self._capped[key].append(int(payment.amount))
                total = sum(map(sum, self._capped.values()))
                self.require(total <= self.author.limit, "limit passed", f"{total} with {name}")
        elif not is_repeat:
            self._undo(name.removesuffix(UNDO), payment.memo)

    def _undo(self, name, receipt):
        self.tally["undo calls"] += 1
        if is_payment(self.nodes_in(name)[-1]):
            key = self.scoped(name)
            self.require(key in self.paid and self.made_by[key] == self.run.number, "undone but not made", name)
            self.require(key not in self.paid or self.paid[key].receipt == receipt, "undone with other data", name)
        for key in self.paid_within(name):
            node = self.nodes_in(key[1])[-1]
            del self._capped[key][-1:]
            # A `once` key stays taken if another run holds it, or if it is under the child's `finally`.
            is_taken = node.has_once and (self.made_by.get(key) != self.run.number or node.section == "finally")
            if not (key[1].endswith(UNDO) or (is_taken and not self._is_step(key[1]))):
                del self.paid[key]
                self.undone_by[key] = self.run.number
                self._used_keys.add(self._name_keys.get((self.run.number, key[1])))
                self.permits.discard(key)
        for number, each in [key for key in self._name_keys if is_within(key[1], name)]:
            # Under `once`, `this.key` changes with each undo of that key, in any run.
            if number == self.run.number or (any(node.has_once for node in self.nodes_in(each)) and UNDO not in each):
                del self._name_keys[number, each]

    def _forget_undo(self, name):
        """A call that is made again may be undone again, with a new key."""
        if self.paid.pop(self.scoped(name + UNDO), None):
            self._used_keys.add(self._name_keys.pop((self.run.number, name + UNDO), None))


class ControlsHistory(History):
    ACTIONS: ClassVar = History.ACTIONS | {
        "resume": (6, 0),
        "edit": (2, 0),
        "cancel": (2, 0),
        "record": (2, 0),
        "run_again": (2, 0),
    }
    AUTHOR, LEDGER, PLAIN_SHARE = ControlsAuthor, ControlsLedger, 0
    _latest_success = (-1, "")

    def play(self):
        async def run(session):
            loop = asyncio.get_running_loop()
            self.ledger.cancel = partial(loop.call_soon_threadsafe, session.cancel, "a person canceled it")
            return await real_run(session)

        real_run = Session.run
        with mock.patch.object(Session, "run", run):
            super().play()

    def cancel(self):
        """Cancel a waiting run, as `yamldag cancel` does."""
        if self.run.report.status == "waiting":
            self._note("cancel a waiting run")
            with mock.patch("yamldag.service.workflow.ResumeOptions", partial(ResumeOptions, cancel=True)):
                self._process(self._workflow.resume, self.run.id)

    def record(self):
        """Record the truth about a doubt, as `yamldag settle` does."""
        done, not_done = self._findings(self._doubts()[:1])
        for node_id in (*done, *not_done):
            self._note("record a finding", f"{node_id}: {node_id in done}")
            self.ledger.begin(self.run, None)
            with stored_run(self.run.id) as (reader, run):
                service = RunService(tools=self._workflow._loaded.projects.toolbox)
                try:
                    service.settle(reader, run, node_id, node_id in done, done.get(node_id))
                except yamldag.Refused as refusal:
                    self._note("finding refused", refusal)
                    return
            self._require(not self.ledger.calls, "settle made a call", node_id)
            self.ledger.doubts.discard(self.ledger.scoped(name := self.run.name_of(node_id)))
            self.ledger.allow_finally(name)
            self.run.has_new_finding = True
            self.run.report = show(self.run.id)[0]

    def _is_refused_for_good(self):
        """The limit has refused a call, and no rollback is left to finish."""
        nodes = self.run.report.nodes.values()
        is_over = any(each.error and "rule cap" in each.error["message"] for each in nodes)
        self.tally["ended at the limit"] += is_over
        return is_over and all(each.status == "success" for each in nodes if each.id.endswith(UNDO))

    def _resume(self, **options):
        self._was_put_off = False
        return super()._resume(**options) and not self._was_put_off

    def _resume_once(self, options):
        """Follows the advice to finish a rollback, or to answer an approval, before naming other nodes."""
        try:
            super()._resume_once(options)
        except yamldag.Refused as refusal:
            if not re.search("rollback is unfinished|has undone", str(refusal)):
                raise
            self._note("resume put off by a rollback")
            self._was_put_off = True
            is_waiting = "has undone" in str(refusal)
            options["done"] = {} if is_waiting else options["done"]
            named = (each for each in options["rerun"] if not is_waiting)
            options["rerun"] = [each for each in named if UNDO in each or each.partition("#")[0] in self._doubts()]
            super()._resume_once(options)

    def _process(self, start, *args, **options):
        kills = self.tally["kill"]
        self.ledger.moments_to_cancel = self.rng.randrange(25) if self.rng.random() < self.kill_rate / 2 else None
        super()._process(start, *args, **options)
        if self.tally["kill"] == kills and self.run.report.status != "waiting":
            self._check_ending()
        if self.author.main_keys:
            self._check_state()

    def _check_state(self):
        """The state names the latest run that has ever succeeded."""
        if self.run.report.status == "succeeded":
            self._latest_success = max(self._latest_success, (self.run.number, self.run.id))
            self.tally["successes with state"] += 1
        folder, identity = StateFolder(Path.cwd(), os.environ), self._workflow._loaded.workflow.identity
        saved = saved_state.read(folder, identity)["values"].get("last", [""])[0]
        self._require(saved == self._latest_success[1], "wrong state", f"{saved!r}, not {self._latest_success}")

    def _check_ending(self):
        ledger, run = self.ledger, self.run
        nodes = {
            run.name_of(each.id): each for each in run.report.nodes.values() if not re.search("@(?!undo)", each.id)
        }
        if run.report.status == "succeeded":
            skipped = [name for name, node in nodes.items() if node.status == "skipped"]
            for name, node in nodes.items():
                if any(is_within(name, each) for each in skipped):
                    continue
                is_undone = node.status == "success" and ledger.undone_by.get(ledger.scoped(name)) == run.number
                self._require(not (is_undone or node.status == "undone"), "succeeded with a call undone", name)
        failed = {
            scope_of(name)
            for name, node in nodes.items()
            if node.status in BAD and re.search(r"/n\d+$", name) and ledger.nodes_in(name)[-1].section == "nodes"
        }
        for scope in failed:
            inside = {name: node for name, node in nodes.items() if is_within(name, scope)}
            main = (each for each in inside.items() if each[0] != scope and self._is_main(each[0], scope))
            if not any(_holds_up_a_rollback(*each) for each in main):
                left = [name for _, names in ledger.undoable(scope) for name in names]
                left += [
                    name
                    for name, node in inside.items()
                    if scope_of(name) == scope and node.status == "success" and self._is_undoable_composite(name, node)
                ]
                self._require(not left, "in effect after a complete rollback", left)
                self.tally["complete rollbacks checked"] += any(name.endswith(UNDO) for name in inside)

    def _is_main(self, name, scope):
        return self.ledger.nodes_in(name.removeprefix(scope))[0].section == "nodes"

    def _is_undoable_composite(self, name, reported):
        node = self.ledger.nodes_in(name)[-1]
        is_call = name.endswith("]") if node.items else not name.endswith(UNDO)
        return is_call and "undo" in node.keys and not is_payment(node) and not reported.reused


def _holds_up_a_rollback(name, node):
    return (node.error and node.error["in_doubt"]) or (name.endswith(UNDO) and node.status != "success")
