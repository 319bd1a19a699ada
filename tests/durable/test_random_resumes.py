"""Random workflows fail, die and are resumed with random edits. The tools' own books must show no unasked repeat."""

import asyncio
import json
import random
import shlex
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest
from support.bank import answer

import yamldag
from yamldag.api.history import stored_run
from yamldag.core.ids import is_within
from yamldag.runner.resumption import read_record

JOINS = ["all_succeeded"] * 4 + ["none_failed", "any_succeeded", "any_failed", "always"]
MODES = ["fail_safe"] * 4 + ["stop", "fail_fast", "degrade", "degrade"]
SETTLED = ("success", "degraded", "skipped")
STATE, CRASHED = Path(".yamldag"), Path("crashed")


class World:
    """The tools. Each call's name is its own, so a name that is paid twice is a repeat."""

    def __init__(self, rng):
        self.rng, self.trouble = rng, 0.25
        self.paid, self.paid_at_crash = [], None
        # A call's fingerprint to its name.
        self.names = {}

        @yamldag.tool
        async def pay(name: str):
            await self._pass_time()
            kind = self._fault()
            if kind not in ("tool", "transient"):
                self.paid.append(name)
            await self._pass_time(kind)
            return "receipt"

        @yamldag.tool(idempotent=True)
        async def read(name: str):
            await self._pass_time(self._fault())
            return "receipt"

        self.tools = [pay, read]

    def watch(self, event):
        if "effect" in event.data:
            self.names[event.data["effect"]] = event.data["args"]["name"]

    def _fault(self):
        return self.rng.choice(["tool", "transient", "timeout"]) if self.rng.random() < self.trouble else None

    async def _pass_time(self, fault=None):
        for _ in range(self.rng.randrange(4)):
            await asyncio.sleep(0)
        if self.paid_at_crash is None and self.rng.random() < self.trouble / 6:
            CRASHED.mkdir()
            with (
                closing(sqlite3.connect(STATE / "journal.db")) as source,
                closing(sqlite3.connect(CRASHED / "journal.db")) as copy,
            ):
                source.backup(copy)
            self.paid_at_crash = list(self.paid)
        if fault:
            raise yamldag.CallError(fault, f"planned {fault}")

    def go_back_to_the_crash(self):
        """Leave what a kill at that moment would have left."""
        if self.paid_at_crash is not None:
            shutil.rmtree(STATE)
            CRASHED.rename(STATE)
            self.paid, self.paid_at_crash = self.paid_at_crash, None


class Author:
    """Writes a workflow and its child, and edits them."""

    def __init__(self, rng):
        self.rng, self.count = rng, 0
        self.files = {"child.yaml": {"inputs": {"at": {"type": "string"}}}, "w.yaml": {"inputs": {"at": ""}}}
        for name, workflow in self.files.items():
            for section, size in (("nodes", rng.randint(2, 5)), ("finally", rng.choice([0, 0, 1, 2]))):
                workflow[section] = {}
                for _ in range(size):
                    self._add(name, section)

    def _new_id(self):
        self.count += 1
        return f"n{self.count}"

    def _add(self, file, section):
        rng, nodes, node_id = self.rng, self.files[file][section], self._new_id()
        tool = rng.choice(["pay"] * 4 + ["read"] * 3 + ["approval"] + ["workflow"] * 2 * (file == "w.yaml"))
        node = {"tool": tool, "on_failure": rng.choice(MODES), "args": {}}
        name = f"$<inputs.at>/{section}.{node_id}"
        if needs := rng.sample(list(nodes), min(len(nodes), rng.randrange(3))):
            node |= {"needs": needs, "join": rng.choice(JOINS)}
        if rng.random() < 0.35:
            node["foreach"], name = rng.sample("abcd", rng.randint(1, 3)), f"{name}-$<item>"
        if node["on_failure"] == "degrade":
            node["fallback"] = "spare"
        if tool == "workflow":
            node["args"] = {"file": "child.yaml", "inputs": {"at": name}}
        elif tool != "approval":
            node |= {"args": {"name": name}, "retry": {"times": rng.randrange(2), "delay": 0}}
            node |= rng.choice([{}, {}, {}, {"sensitive": True}, {"once": name}])
        nodes[node_id] = node

    def edit(self):
        rng = self.rng
        file = rng.choice(list(self.files))
        nodes = self.files[file]["nodes"]
        node_id = rng.choice(list(nodes))
        node, change = nodes[node_id], rng.choice(["add", "rename", "items", "when", "unhook"])
        if change == "add":
            self._add(file, "nodes")
        elif change == "rename":
            text = json.dumps(self.files[file]).replace(f'"{node_id}"', f'"{self._new_id()}"')
            self.files[file] = json.loads(text)
        elif change == "items" and "foreach" in node:
            node["foreach"] = rng.sample("abcd", rng.randint(1, 4))
        elif change == "when":
            node["when"] = f"{rng.randrange(5)} > 0"
        elif change == "unhook" and node.pop("needs", None):
            del node["join"]

    def load(self, project, world):
        for name, workflow in self.files.items():
            project.write(name, json.dumps(workflow))
        return yamldag.load("w.yaml", tools=world.tools)


class Operator:
    """Resumes a run, settles its doubts from the tools' books, and follows the advice of a refusal."""

    def __init__(self, world, run_id):
        self.world, self.run_id = world, run_id
        # How often each name may be paid. A person's word holds until it is used, maybe several resumes later.
        self.allowed = {}

    def record(self):
        with stored_run(self.run_id) as (reader, run):
            return read_record(reader, run)

    def resume(self, workflow, *, settles=lambda: True, approved=True, rerun=(), reload=False):
        world, record = self.world, self.record()
        with suppress(yamldag.Refused):
            answer(self.run_id, approved=approved)
        names = {node.id: world.names[node.effect.fingerprint] for node in record.nodes.values() if node.effect}
        doubts = [each for each in names if record.nodes[each].in_doubt and each not in rerun and settles()]
        done = {each: "receipt" for each in doubts if names[each] in world.paid}
        # Held back by a once key whose call was found not to have been made.
        doubts += [node.id for node in record.nodes.values() if node.in_doubt and node.once and not node.effect]
        go_on = partial(workflow.resume, self.run_id, done=done, reload=reload, on_event=world.watch)
        rerun, before = [*rerun, *(each for each in doubts if each not in done)], Counter(world.paid)
        while True:
            try:
                go_on(rerun=rerun)
                break
            except yamldag.Refused as refusal:
                advice = shlex.split(str(refusal).partition("resume with:")[2])[1::2]
                assert set(advice) > set(rerun), f"{refusal} does not help after --rerun {rerun} --done {done}"
                rerun = advice
        self.allowed |= {name: before[name] + 1 for at, name in names.items() if any(is_within(at, n) for n in rerun)}
        # `finally` starts anew each time that `nodes` has ended.
        paid = Counter(name for name in world.paid if "finally" not in name)
        assert [name for name, count in paid.items() if count > self.allowed.get(name, 1)] == []
        world.go_back_to_the_crash()


@pytest.mark.parametrize("seed", [*range(25), 45, 171])
def test_no_call_with_an_effect_is_repeated_unless_named_and_every_run_can_end(project, seed):
    rng = random.Random(seed)
    world, author = World(random.Random(seed)), Author(rng)
    workflow = author.load(project, world)
    operator = Operator(world, workflow.run(concurrency=rng.choice([1, 2, 16]), on_event=world.watch).run_id)
    world.go_back_to_the_crash()
    for _ in range(6):
        if reload := rng.random() < 0.4:
            author.edit()
            workflow = author.load(project, world)
        ids = list(operator.record().nodes)
        rerun = rng.sample(ids, 1) if ids and rng.random() < 0.2 else []
        operator.resume(
            workflow, settles=lambda: rng.random() < 0.6, approved=rng.random() < 0.85, rerun=rerun, reload=reload
        )
    world.trouble = 0
    for _ in range(12):
        operator.resume(workflow)
        left = {
            node.id: (node.status, node.error)
            for node in operator.record().nodes.values()
            if node.in_doubt or node.status not in SETTLED
        }
        if not left:
            break
    assert left == {}
