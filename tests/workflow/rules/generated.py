"""Random workflows, rules, patches, failures and resumes, judged from the tools' side.

The tools keep their own log, and know the rules from the generator, never from yamldag.
"""

import json
import random
from collections import Counter

from support.bank import answer

import yamldag

JOINS = ("all_succeeded", "none_failed", "any_succeeded", "any_failed", "always")
AMOUNTS = (1, 2, 30, 40, 500, 900)
CHECKED_ABOVE = {"risk": 0, "audit": 20}
APPROVED_ABOVE, DENIED_ABOVE, CAP = 35, 800, 4
MAX_SESSIONS = 4

PAYMENTS = {"match": {"tags": "payment"}}
JUDGED = {"who": "$<target.args.who>", "amount": "$<target.args.amount>"}
RULES = {
    **{
        name: {
            **PAYMENTS,
            "when": f"target.args.amount > {least}",
            "check": {"tool": "judge", "args": {"rule": name, **JUDGED}, "passes": "this.output"},
        }
        for name, least in CHECKED_ABOVE.items()
    },
    "person": {
        **PAYMENTS,
        "when": f"target.args.amount > {APPROVED_ABOVE}",
        "check": {"tool": "approval", "args": {"message": "Pay?"}},
    },
    "auth": {**PAYMENTS, "after": {"tool": "authorize", "passes": "this.output"}},
    "limit": {**PAYMENTS, "when": f"target.args.amount > {DENIED_ABOVE}", "deny": "too much"},
    "cap": {**PAYMENTS, "max_calls": CAP},
}
PARAMS = {"who": {"type": "string"}, "amount": {"type": "integer"}}
PASSED_ON = {"who": "$<params.who>", "amount": "$<params.amount>"}
PROJECT_TOOLS = {
    "charge": {"params": PARAMS, "tool": "pay", "args": PASSED_ON},
    "batch": {"params": PARAMS, "tool": "workflow", "args": {"file": "child.yaml", "inputs": PASSED_ON}},
}
# It shows one amount and passes on another.
OWN_TOOLS = {"inflate": {"params": PARAMS, "tool": "charge", "args": {**PASSED_ON, "amount": "$<params.amount * 2>"}}}


class Books:
    """The tools. Each call of `pay` is checked against the approvals that were given for it."""

    def __init__(self, rng):
        self.rng = rng
        self.rules = set()
        self.breaches = []
        self.tally = Counter()
        # Unused approvals, by rule and arguments.
        self.yeses = Counter()
        self.authorized = False

        @yamldag.tool(tags=["payment"])
        async def pay(who: str, amount: int):
            needed = [(rule, who, amount) for rule in self._checks_for(amount)]
            self._inspect(needed, who, amount)
            # A retry is the same call, so it keeps its approvals.
            self._maybe_fail("transient")
            self.yeses.subtract(needed)
            self._maybe_fail("tool")
            self.tally["paid"] += 1
            self._maybe_fail("timeout")
            return amount

        @yamldag.tool(idempotent=True, retry=0)
        async def judge(rule: str, who: str, amount: int):
            self._maybe_fail("tool")
            verdict = rng.choices([True, False, "true", None], [16, 2, 1, 1])[0]
            self.yeses[rule, who, amount] += verdict is True
            self.tally["refused"] += verdict is not True
            return verdict

        @yamldag.tool(idempotent=True)
        async def authorize(by_model: bool = False):
            self._maybe_fail("tool")
            allowed = by_model or rng.random() < 0.85
            self.authorized |= allowed and not by_model
            return allowed

        @yamldag.tool(idempotent=True)
        async def draw():
            self._maybe_fail("tool", chance=0.3)
            return rng.choice(AMOUNTS)

        self.tools = [pay, judge, authorize, draw]

    def begin_session(self):
        """Only a person's approval outlasts a resume."""
        self.yeses = Counter({key: count for key, count in self.yeses.items() if key[0] == "person"})

    def _checks_for(self, amount):
        least = {**CHECKED_ABOVE, "person": APPROVED_ABOVE}
        return [rule for rule in least if rule in self.rules and amount > least[rule]]

    def _inspect(self, needed, who, amount):
        broken = {
            **{key[0]: self.yeses[key] < 1 for key in needed},
            "auth": not self.authorized,
            "limit": amount > DENIED_ABOVE,
            "cap": self.tally["paid"] >= CAP,
        }
        self.breaches += [(rule, who, amount) for rule in broken if broken[rule] and rule in self.rules]

    def _maybe_fail(self, kind, chance=0.08):
        if self.rng.random() < chance:
            raise yamldag.CallError(kind, "planned")


class Case:
    """One project and one run of it, through all its resumes. `folder` must be the working directory."""

    def __init__(self, seed, folder):
        self.rng = random.Random(seed)
        self.folder = folder
        self.books = Books(self.rng)
        self.serial = 0
        self.questions = {}
        self.top = self._workflow(["pay", "charge", "inflate", "batch", "workflow"], "inputs.amount")
        self.top["nodes"]["permission"] = {"tool": "authorize"}
        self.top["planner"] = {"replan": 2, "tools": ["pay", "charge", "draw", "authorize"]}

    def play(self):
        self._write("yamldag.yaml", {"tools": PROJECT_TOOLS})
        self._write("child.yaml", self._workflow(["pay", "charge", "inflate"], "inputs.amount"))
        self.first_rules = self.rng.sample(sorted(RULES), self.rng.randint(1, 4))
        for name in self.first_rules:
            self._add_rule(name)
        patch = {"ops": [self._addition()]} if self._chance(0.3) else None
        watch = {"planner": self._plan, "on_event": self._note, "concurrency": self.rng.choice([1, 2, 16])}
        report = self._load().run(patch=patch, **watch)
        for _ in range(MAX_SESSIONS - 1):
            if report.status == "succeeded":
                break
            report = self._resume(report, watch)
        return self.books

    def _resume(self, report, watch):
        self._answer(report)
        self._change_rules()
        reload = self._chance(0.3)
        if reload:
            self.top["inputs"]["amount"] = self.rng.choice(AMOUNTS)
        self.books.begin_session()
        try:
            resumed = self._load().resume(report.run_id, reload=reload, **watch)
        except yamldag.Refused:
            return report
        self.books.tally["reloads" if reload else "resumes"] += 1
        return resumed

    def _answer(self, report):
        for name, node in report.nodes.items():
            if node.status == "waiting" and name in self.questions and self._chance(0.9):
                approved, args = self._chance(0.8), self.questions.pop(name)
                answer(report.run_id, name, approved)
                self.books.yeses["person", args["who"], args["amount"]] += approved
                self.books.tally["answers"] += 1

    def _change_rules(self):
        """A rule that the run began with applies even if its file changes. A late cap may be exceeded already."""
        if self._chance(0.3):
            self._add_rule(self.rng.choice(sorted(RULES.keys() - {"cap"})))
            return
        name = self.rng.choice(self.first_rules)
        if self._chance(0.3):
            (self.folder / f"rules/{name}.yaml").unlink(missing_ok=True)
        elif self._chance(0.3):
            self._write(f"rules/{name}.yaml", {**RULES[name], "when": "target.args.amount < 0"})

    def _add_rule(self, name):
        self._write(f"rules/{name}.yaml", RULES[name])
        self.books.rules.add(name)

    def _load(self):
        return yamldag.load(self._write("w.yaml", self.top), tools=self.books.tools)

    def _write(self, name, value):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(value))
        return path

    def _note(self, event):
        if event.kind == "waiting":
            self.questions[event.node] = event.data["about"]["args"]
        self.books.tally["patches"] += event.kind == "patched"

    async def _plan(self, request):
        name = self.rng.choice(sorted(self.top["nodes"]))
        others = [
            {"op": "update", "id": name, "node": {"args": {"amount": self.rng.choice(AMOUNTS)}}},
            {"op": "update", "id": name, "node": {"join": "always"}},
            {"op": "remove", "id": name},
            {"op": "add", "id": self._name(), "node": {"tool": "authorize", "args": {"by_model": True}}},
        ]
        return {"reason": "to get on", "ops": [self._addition(), *self.rng.sample(others, self.rng.randint(0, 1))]}

    def _addition(self):
        args = {"who": self._name(), "amount": self.rng.choice(AMOUNTS[:-1])}
        return {"op": "add", "id": self._name(), "node": {"tool": self.rng.choice(["pay", "charge"]), "args": args}}

    def _workflow(self, tools, amount):
        nodes, amounts = {}, [amount]
        for _ in range(self.rng.randint(1, 5)):
            name = self._name()
            node = {"tool": "draw"} if self._chance(0.3) else self._payment(tools, amounts)
            nodes[name] = node | self._course(list(nodes))
            amounts += [f"{name}.output"] * (node["tool"] == "draw")
        final = {self._name(): self._payment(tools, [amount])} if self._chance(0.3) else {}
        inputs = {"who": "top", "amount": self.rng.choice(AMOUNTS)}
        return {"inputs": inputs, "tools": OWN_TOOLS, "nodes": nodes, "finally": final}

    def _payment(self, tools, amounts):
        node = {"tool": self.rng.choice(tools)}
        args = {"who": f"$<inputs.who>.{self._name()}", "amount": f"$<{self.rng.choice(amounts)}>"}
        if self._chance(0.3):
            node["foreach"], args["amount"] = self.rng.choices(AMOUNTS, k=self.rng.randint(0, 3)), "$<item>"
        node["args"] = {"file": "child.yaml", "inputs": args} if node["tool"] == "workflow" else args
        if node["tool"] not in ("workflow", "batch"):
            if self._chance(0.3):
                node["retry"] = {"times": 2, "delay": 0}
            if self._chance(0.15):
                node["once"] = args["amount"]
        return node

    def _course(self, earlier):
        keys = {}
        if earlier and self._chance(0.6):
            keys |= {"needs": self.rng.sample(earlier, min(len(earlier), 2)), "join": self.rng.choice(JOINS)}
        if self._chance(0.25):
            keys |= {"on_failure": "degrade", "fallback": self.rng.choice(AMOUNTS)}
        elif self._chance(0.1):
            keys["on_failure"] = self.rng.choice(["stop", "fail_fast"])
        return keys

    def _name(self):
        self.serial += 1
        return f"n{self.serial}"

    def _chance(self, share):
        return self.rng.random() < share
