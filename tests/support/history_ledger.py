"""The tools, the planner and the model of `histories.py`, and their own ledger of what was done and allowed.

What was paid is known from the tools alone. Events only say which item an id stands for, and what a person was shown.
"""

import asyncio
import json
import os
import random
import re
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

from support.history_workflows import ITEMS, PAYMENT_TOOLS, SECRET

import yamldag

ID_PART = re.compile(r"(n\d+)(?:_\d+)?(?:\[(\d+)\])?(?:@.*)?")


class Payment(NamedTuple):
    name: str
    amount: str
    account: str
    memo: str

    @property
    def receipt(self):
        return f"receipt for {self.name}: {self.amount} to {self.account}"


class Run:
    """What is known of one run."""

    def __init__(self, number):
        self.number = number
        self.id = None
        self.report = None
        self.is_patched = self.has_new_finding = False
        # The lists of the workflow that it runs, by label.
        self.lists = {}
        # By name: what each source last gave, and the real arguments that a person has approved or rejected.
        self.reads, self.approved, self.rejected = {}, {}, {}
        # `(kind, name, value)` for each `expanded` and `waiting` event.
        self.shown = []

    def last_shown(self, kind, name):
        return next(each[2] for each in reversed(self.shown) if each[:2] == (kind, name))

    def name_of(self, node_id):
        name = ""
        for part in node_id.split("/"):
            label, index = found.groups() if (found := ID_PART.fullmatch(part)) else (part.partition("@")[0], None)
            name += f"/{label}"
            if index:
                name += f"[{self.last_shown('expanded', name)[int(index)]}]"
            name += "@undo" * ("@undo" in part)
        return name


def is_within(name, outer):
    return name == outer or name.startswith((f"{outer}/", f"{outer}["))


class Ledger:
    """A broken invariant is added to `violations`, since an exception in a tool would only fail its node."""

    def __init__(self, seed, author, tally, kill):
        self.seed, self.author, self.tally, self._kill = seed, author, tally, kill
        self.violations, self.trace = [], []
        self.fault_rate = 0
        self.run = None
        # These are by `scoped(name)`. A permit allows one repeat.
        self.paid, self.permits, self.kept, self.doubts = {}, set(), set(), set()
        self.source_versions = Counter()
        self._key_names, self._name_keys, self._last_calls = {}, {}, {}
        self._attempts = Counter()
        self.begin(None, None)
        self.tools = [*map(self._payment_tool, ("pay", "wire", "charge", "tip")), *self._idempotent_tools()]

    def begin(self, run, moments_to_live):
        """A process starts. It is killed after that many events and pauses in tools, counted from its first call."""
        self.run, self._moments_to_live = run, moments_to_live
        self.is_killed, self.calls = False, 0
        self._checked, self._tokens, self._held = set(), set(), Counter()

    def nodes_in(self, name):
        return [self.author.nodes[label] for label in re.findall(r"n\d+", name)]

    def scoped(self, name):
        """A call under `once` is the same in every run."""
        return (None if any(node.has_once for node in self.nodes_in(name)) else self.run.number, name)

    def may_be_new_node(self, name):
        """yamldag can't recognise a node that was both renamed and changed."""
        return self.author.has_changed_a_node and any(node.renames for node in self.nodes_in(name))

    def require(self, holds, promise, detail):
        if not (holds or self.is_killed):
            self.violations.append(f"{promise}: {detail}")

    def paid_within(self, outer):
        return [key for key in self.paid if is_within(key[1], outer) and key == self.scoped(key[1])]

    def allow_again(self, outer, is_in_doubt):
        """`--rerun`. A `once` key that has succeeded still holds."""
        for scope, name in self.paid_within(outer):
            if is_in_doubt(name) or not self.nodes_in(name)[-1].has_once or self._is_step(name):
                self.permits.add((scope, name))
            self.kept.discard((scope, name))
        self.run.rejected = {name: args for name, args in self.run.rejected.items() if not is_within(name, outer)}

    @staticmethod
    def _is_step(name):
        return name.rpartition("/")[2].isdigit()

    def watch(self, event):
        if self.is_killed:
            return
        run = self.run
        if event.kind == "run_started":
            run.id = event.data["run_id"]
        elif event.kind == "patched":
            run.is_patched = True
        elif event.kind == "expanded":
            name = run.name_of(event.node)
            run.shown.append(("expanded", name, self._list_of(name, event.data)))
        elif event.kind == "waiting":
            name = run.name_of(event.node)
            run.shown.append(("waiting", name, self._real_arguments(name, event.data)))
        elif event.kind in ("started", "ended"):
            self.allow_finally(run.name_of(event.node))
        self._pass_moment()

    def _list_of(self, name, data):
        if data.get("same"):
            return self.run.last_shown("expanded", name)
        scope, _, label = name.rpartition("/")
        return self.run.lists.get(label) or self.run.reads[f"{scope}/{self.author.nodes[label].items.label}"]["list"]

    def _real_arguments(self, name, question):
        """What an answer is about. The masked values are taken from where they came from."""
        if "call" not in question["about"]:
            return question["message"].rpartition(" ")[2]
        args = question["about"]["args"]
        account = self.run.reads[f"{name.rpartition('/')[0]}/{args['source']}"]["account"] if args["source"] else ""
        return (args["amount"], args["note"], account, args["secret"] and os.environ[SECRET])

    def allow_finally(self, name):
        """`finally` runs again once one of `nodes` has run, except for handlers and calls in doubt or kept."""
        if self.nodes_in(name)[-1].section != "nodes":
            return
        scope = name[: name.rindex("/n")]
        for key in self.paid.keys() - self.kept - self.doubts:
            if key[1].startswith(f"{scope}/") and key == self.scoped(key[1]):
                nodes = self.nodes_in(key[1].removeprefix(scope))
                is_handler = nodes[0].keys.get("join") == "any_failed"
                if nodes[0].section == "finally" and not is_handler and not any(each.has_once for each in nodes):
                    self.permits.add(key)

    def _pass_moment(self):
        if self.calls and self._moments_to_live is not None and not self.is_killed:
            self._moments_to_live -= 1
            if self._moments_to_live < 0:
                self._kill()
                self.is_killed = True

    async def _pause(self, rng):
        for _ in range(rng.randrange(3)):
            await asyncio.sleep(0)
        self._pass_moment()

    def _start_call(self, name, faults):
        """Returns the call's own random numbers and its fault, which don't depend on the order of calls."""
        if self.is_killed:
            raise yamldag.CallError("tool", "killed", retryable=False)
        self.calls += 1
        self._attempts[name] += 1
        rng = random.Random(f"{self.seed} {name} {self._attempts[name]}")
        return rng, rng.choice(faults) if rng.random() < self.fault_rate else None

    def _payment_tool(self, tool):
        async def call(
            context: yamldag.Context,
            name: str,
            amount: str = "",
            note: str = "",
            source: str = "",
            account: str = "",
            memo: str = "",
            secret: str = "",
            token: str = "",
        ):
            # A model continues after a step that failed, so that would change the result.
            is_plain_step = self.author.is_plain and self._is_step(name)
            rng, fault = self._start_call(name, ["timeout"] if is_plain_step else ["tool", "transient", "timeout"])
            self._check_call(tool, name, context.key, (amount, note, account, secret), token)
            payment, held = Payment(name, amount, account, memo), self._held_by(tool, name)
            self.require(not self._held & held, "pool or lock has two holders", name)
            self._held += held
            try:
                await self._pause(rng)
                if not self.is_killed and (fault is None or (fault == "timeout" and rng.random() < 0.7)):
                    self._pay(payment, note)
                await self._pause(rng)
            finally:
                self._held -= held
            if fault:
                raise yamldag.CallError(fault, f"planned {fault}")
            if not self.is_killed:
                self.doubts.discard(self.scoped(name))
            return payment.receipt

        return yamldag.tool(name=tool)(call)

    def _check_call(self, tool, name, key, arguments, token):
        self.require(self._key_names.setdefault(key, name) == name, "one key for two calls", name)
        if not self.may_be_new_node(name):
            self.require(self._name_keys.setdefault((self.run.number, name), key) == key, "key changed", name)
        self.require(not token or token in self._tokens, "stale credential", name)
        self.require(arguments[3] in ("", os.environ[SECRET]), "stale secret", name)
        if tool == "wire":
            approved = self.run.approved.get(name)
            self.require(approved == arguments, "not approved", f"{name} with {arguments}; approved was {approved}")
        if tool == "charge":
            self.require((name, arguments[2]) in self._checked, "not checked", name)

    def _held_by(self, tool, name):
        """The pools and locks that admit only this call while it runs."""
        return Counter(["bank"] * (tool == "charge"))

    def _has_new_once_key(self, payment, note):
        """A node's keys belong to its id. After a rename, only the same arguments make it the same effect."""
        nodes = self.nodes_in(payment.name)
        is_renamed = any(node.renames and node.has_once and node.tool != "pay_once" for node in nodes)
        is_changed = self._last_calls.get(payment.name) != (payment, note) or self.author.has_changed_a_node
        return is_renamed and is_changed

    def _pay(self, payment, note):
        key = self.scoped(payment.name)
        is_allowed = key not in self.paid or key in self.permits or self._has_new_once_key(payment, note)
        self._last_calls[payment.name] = payment, note
        self.trace.append(f"    paid {payment}")
        self.require(is_allowed, "repeated", payment.name)
        self.tally["payments: allowed repeats" if key in self.paid else "payments"] += 1
        self.paid[key] = payment
        self.permits.discard(key)
        self.kept.discard(key)
        self.doubts.add(key)
        self.run.approved.pop(payment.name, None)

    def _idempotent_tools(self):
        async def attempt(name):
            rng, fault = self._start_call(name, ["tool"])
            await self._pause(rng)
            if fault or self.is_killed:
                raise yamldag.CallError("tool", "planned failure", retryable=False)

        async def read(name: str, note: str):
            await attempt(name)
            rng = random.Random(f"{self.seed} {name} {self.source_versions[name]}")
            self.run.reads[name] = {"account": f"DE{rng.getrandbits(48)}", "list": rng.sample(ITEMS, rng.randint(1, 3))}
            return self.run.reads[name]

        async def login(name: str, note: str):
            await attempt(name)
            self._tokens.add(token := f"session-{os.urandom(8).hex()}")
            return token

        async def risk(name: str, account: str):
            await attempt(f"{name}@risk")
            self._checked.add((name, account))
            return True

        return [yamldag.tool(idempotent=True)(each) for each in (read, login, risk)]

    async def plan(self, request):
        """The planner. It changes a failed payment so that it runs again, and may add one."""
        failed = [
            node_id
            for node_id, node in request.nodes.items()
            if node.get("status") == "failed" and node.get("tool") in PAYMENT_TOOLS
        ]
        if self.is_killed or request.problems or not failed:
            return None
        rng, _ = self._start_call(f"replan {failed[0]}", [None])
        ops = [{"op": "update", "id": failed[0], "node": {"args": {"note": f"replan {rng.getrandbits(20)}"}}}]
        if not self.author.is_plain and rng.random() < 0.4:
            label = self.author.new_node(None, "nodes", "tip").label
            ops.append({"op": "add", "id": label, "node": {"tool": "tip", "args": {"name": f"/{label}"}}})
        self.tally["replans proposed"] += 1
        await self._pause(rng)
        return {"ops": ops}

    async def complete(self, _model, prompt, _tokens_left):
        """The model. An agent makes two payments, named after their steps, and then answers."""
        tool, name, amount = prompt.turns[0][1].split()[1:4]
        step = 1 + sum(role == "assistant" for role, _ in prompt.turns)
        await self._pause(self._start_call(f"model {name}", [None])[0])
        move = {"tool": tool, "args": {"name": f"{name}/{step}", "amount": amount}} if step < 3 else {"answer": "done"}
        return SimpleNamespace(text=json.dumps(move), stop_reason="stop", input_tokens=None, output_tokens=None)

    async def close(self):
        pass
