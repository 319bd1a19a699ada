"""Random workflows for `histories.py`, and the edits that people make to them.

Every node has a label, such as `n3`, which no edit changes. A call's *name* is made of labels and item values, as in
`/n3[b]/n7`, and is passed to its tool. A renamed node gets an id such as `n3_1`.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

MAIN, CHILD = "w.yaml", "child.yaml"
SECRET = "BANK_SECRET"
ITEMS = "abcd"
PAYMENT_TOOLS = ("pay", "wire", "charge", "pay_once")
PAYMENT_PARAMS = ("name", "amount", "note", "source", "account", "memo", "secret", "token")
PROJECT_FILE = {
    "secrets": [SECRET],
    "pools": {"bank": {"concurrency": 1}},
    "tools": {
        "pay_once": {
            "params": dict.fromkeys(PAYMENT_PARAMS, ""),
            "once": "$<params.name>",
            "tool": "pay",
            "args": {name: f"$<params.{name}>" for name in PAYMENT_PARAMS},
        }
    },
}
RULES = {
    "person": {"match": {"tool": "wire"}, "check": {"tool": "approval", "args": {"message": "Send it?"}}},
    "risk": {
        "match": {"tool": "charge"},
        "check": {"tool": "risk", "args": {"name": "$<target.args.name>", "account": "$<target.args.account>"}},
        "set": {"pool": "bank"},
    },
}


@dataclass
class Node:
    label: str
    file: str
    section: str
    tool: str
    renames: int = 0
    amount: int = 1
    note: int = 0
    # Other keys of the node, as they are written.
    keys: dict = field(default_factory=dict)
    needs: list = field(default_factory=list)
    # The nodes that it reads, by argument. `items` is a list, or the node that gives one.
    reads: dict = field(default_factory=dict)
    items: "list | Node | None" = None
    has_once: bool = False
    has_secret: bool = False
    is_removed: bool = False

    @property
    def id(self):
        return f"{self.label}_{self.renames}" if self.renames else self.label

    @property
    def written_name(self):
        return f"$<inputs.at>/{self.label}" + ("[$<item>]" if self.items else "")

    def written(self, has_approvals):
        name = self.written_name
        node = {"tool": self.tool, "args": self._arguments(name), **self.keys}
        if self.tool == "approval" and not has_approvals:
            node |= {"tool": "value", "args": {"value": name}}
        if self.needs:
            node["needs"] = [each.id for each in self.needs]
        if self.items:
            node["foreach"] = self.items if isinstance(self.items, list) else f"$<{self.items.id}.output.list>"
        if self.has_once and self.tool != "pay_once":
            node["once"] = name
        return node

    def _arguments(self, name):
        match self.tool:
            case "workflow":
                return {"file": CHILD, "inputs": {"at": name, "note": self.note}}
            case "approval":
                return {"message": f"{name} for {self.amount}"}
            case "read" | "login":
                return {"name": name, "note": str(self.note)}
            case "tip_agent" | "wire_agent":
                tool = self.tool.removesuffix("_agent")
                return {"goal": f"{tool} {name} {self.amount}", "tools": [tool]}
        args = {"name": name, "amount": str(self.amount), "note": str(self.note)}
        for argument, node in self.reads.items():
            args[argument] = f"$<{node.id}.output{'.account' if argument == 'account' else ''}>"
        if "account" in self.reads:
            args["source"] = self.reads["account"].label
        return args | ({"secret": f"$<secrets.{SECRET}>"} if self.has_secret else {})


class Author:
    """With `is_plain`, no failure changes which calls are made, so the result can be compared with an unbroken run."""

    EDITS = ("YAML comment", "note", "note", "amount", "rename", "rename", "add", "remove")
    LIST_EDITS = ("reorder a list", "change a list") * 2

    def __init__(self, rng, tally, is_plain):
        self.rng, self.tally, self.is_plain = rng, tally, is_plain
        self.nodes, self.rules, self.main_keys = {}, dict(RULES), {}
        self.replans = rng.choice([0, 0, 0, 2])
        self.has_changed_a_node = False
        self.comments = 0
        for file, most in ((MAIN, 4), (CHILD, 2)):
            for section, size in (
                ("nodes", rng.randint(most // 2, most)),
                ("finally", rng.choice([0, 0, 0, 0, 1, 1, 2])),
            ):
                for _ in range(size):
                    self.add(file, section)

    def section(self, file, section):
        nodes = self.nodes.values()
        return [each for each in nodes if (each.file, each.section) == (file, section) and not each.is_removed]

    def new_node(self, file, section, tool):
        label = f"n{len(self.nodes) + 1}"
        node = self.nodes[label] = Node(label, file, section, tool)
        return node

    def add(self, file, section):
        rng, earlier = self.rng, self.section(file, section)
        tools = ["pay"] * 4 + ["wire"] * 3 + ["charge", "pay_once", "approval"]
        if file == MAIN:
            tools += ["workflow"] * 3 + ["tip_agent" if self.is_plain else rng.choice(["tip_agent", "wire_agent"])]
        tool = rng.choice(tools)
        reads, items = self._choose_inputs(file, section, tool, earlier)
        node = self.new_node(file, section, tool)
        node.reads, node.items = reads, items
        node.needs = rng.sample(earlier, min(len(earlier), rng.choice([0, 0, 1, 1, 2])))
        if not (self.is_plain or reads or isinstance(items, Node)) and (node.needs or section == "finally"):
            joins = ["any_failed", "any_failed", "always", "none_failed", "any_succeeded"]
            if rng.random() < 0.6:
                node.keys["join"] = rng.choice(joins if node.needs else joins[:1])
        mode = rng.choice(["fail_safe"] * 5 + ["stop", "fail_fast"] + ["degrade"] * (not self.is_plain))
        node.keys |= {"on_failure": mode} | ({"fallback": "spare"} if mode == "degrade" else {})
        node.has_once = tool == "pay_once" or (tool != "approval" and rng.random() < 0.2)
        if tool in PAYMENT_TOOLS:
            node.has_secret = rng.random() < 0.2
            node.keys |= rng.choice([{}, {}, {}, {"sensitive": True}, {"retry": {"times": 1, "delay": 0}}])
        features = [tool, section, *reads, node.keys.get("join"), "loop" * bool(items), "secret" * node.has_secret]
        features += [f"once on {tool}" * node.has_once, "sensitive" * ("sensitive" in node.keys)]
        self.tally.update(f"node: {each}" for each in features if each)
        return node

    def _choose_inputs(self, file, section, tool, earlier):
        rng, reads, items = self.rng, {}, None

        def source(kind, may_be_sensitive=True):
            node = self.new_node(file, section, kind)
            if kind == "login":
                node.keys = {"sensitive": True, "refresh": True}
            elif may_be_sensitive and rng.random() < 0.6:
                node.keys = {"sensitive": True}
                self.tally["node: sensitive source"] += 1
            return node

        if rng.random() < 0.35:
            is_constant = rng.random() < 0.6
            items = rng.sample(ITEMS, rng.randint(1, 3)) if is_constant else source("read", "agent" not in tool)
        if tool in PAYMENT_TOOLS:
            if rng.random() < (0.6 if tool == "wire" else 0.2):
                reads["account"] = source("read")
            if rng.random() < 0.15:
                reads["token"] = source("login")
            payments = [each for each in earlier if each.tool in PAYMENT_TOOLS and not each.items]
            if payments and tool != "wire" and rng.random() < 0.4:
                reads["memo"] = rng.choice(payments)
        return reads, items

    def edit(self):
        rng = self.rng
        has_child = any(each.tool == "workflow" for each in self.nodes.values())
        file = rng.choice([MAIN, CHILD]) if has_child else MAIN
        nodes = self.section(file, "nodes") + self.section(file, "finally")
        [node] = rng.choices(nodes, [4 if each.tool in PAYMENT_TOOLS else 1 for each in nodes])
        lists = [each for each in nodes if isinstance(each.items, list)]
        kind = rng.choice(self.EDITS + self.LIST_EDITS * bool(lists))
        match kind:
            case "YAML comment":
                self.comments += 1
            case "note":
                node.note += 1
            case "amount":
                node.amount += 1
            case "rename":
                node.renames += 1
            case "add":
                self.add(file, node.section)
            case "remove" if not self._remove(node, nodes):
                return
            case "reorder a list":
                rng.choice(lists).items.reverse()
            case "change a list":
                rng.choice(lists).items = rng.sample(ITEMS, rng.randint(1, 4))
        self.has_changed_a_node |= kind not in ("YAML comment", "rename", "add")
        self.tally[f"edit: {kind}"] += 1

    def _remove(self, node, nodes):
        is_read = any(node is read for each in nodes for read in (each.items, *each.reads.values()))
        if is_read or len(self.section(node.file, node.section)) == 1:
            return False
        node.is_removed = True
        for each in (each for each in nodes if any(need is node for need in each.needs)):
            each.needs = [need for need in each.needs if need is not node]
            if not each.needs:
                each.keys.pop("join", None)
        return True

    def patch(self):
        """A person's patch, which adds a payment and may change one."""
        ops = [{"op": "add", "id": (node := self.new_node(None, "nodes", "wire")).id, "node": node.written(True)}]
        if (node := self.rng.choice(self.section(MAIN, "nodes"))).tool in PAYMENT_TOOLS:
            ops.append({"op": "update", "id": node.id, "node": {"args": {"note": "patched"}}})
        return {"ops": ops}

    def save(self, has_approvals=True):
        """Write the project into the current folder. Without approvals, a run needs no resume."""
        Path("rules").mkdir(exist_ok=True)
        Path("yamldag.yaml").write_text(json.dumps(PROJECT_FILE))
        for name, rule in self.rules.items():
            if has_approvals or name != "person":
                Path(f"rules/{name}.yaml").write_text(json.dumps(rule))
        for file in (MAIN, CHILD):
            workflow = {"inputs": {"at": "", "note": 0}} | (self.main_keys if file == MAIN else {})
            if file == MAIN and self.replans:
                workflow["planner"] = {"replan": self.replans, "tools": [*PAYMENT_TOOLS, "tip"]}
            for section in ("nodes", "finally"):
                if nodes := self.section(file, section):
                    workflow[section] = {node.id: _as_agent(node.written(has_approvals)) for node in nodes}
            Path(file).write_text("# A comment.\n" * self.comments + json.dumps(workflow))


def _as_agent(written):
    return written | {"tool": "agent"} if written["tool"].endswith("_agent") else written
