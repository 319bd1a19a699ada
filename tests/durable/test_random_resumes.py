"""Random workflows fail, die and are resumed with random edits. The tools' own books must show no unasked repeat."""

import asyncio
import json
import os
import random
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support.bank import answer

import yamldag
from yamldag.api.history import stored_run
from yamldag.core.ids import is_within
from yamldag.runner.resumption import read_record

JOINS = ["all_succeeded"] * 4 + ["none_failed", "any_succeeded", "any_failed", "always"]
MODES = ["fail_safe"] * 4 + ["stop", "fail_fast", "degrade", "degrade"]
STATE, CRASHED = Path(".yamldag"), Path("crashed")


class World:
    """The tools. Each call's name is its own, so a name that is paid twice is a repeat."""

    def __init__(self, rng):
        self.rng, self.trouble = rng, 0.25
        self.paid, self.paid_at_crash, self.crashed = [], None, False

        @yamldag.tool
        async def pay(name: str):
            await self._pass_time()
            kind = self._fault()
            if kind not in ("tool", "transient"):
                self.paid.append(name)
            await self._pass_time(kind)
            return name

        @yamldag.tool(idempotent=True)
        async def read(name: str):
            await self._pass_time(self._fault())
            return name

        self.tools = [pay, read]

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


def last_record():
    with stored_run("last") as (reader, run):
        return read_record(reader, run)


def calls_named(record, named):
    """The names of the calls that a person has allowed again, by their nodes or by a loop or child around them."""
    inside = [node for node in record.nodes.values() if any(is_within(node.id, top) for top in named)]
    return {record_name(node) for node in inside}


def record_name(node):
    return node.args["name"] if node.args else node.output


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 25))))
def test_no_call_with_an_effect_is_repeated_unless_named(project, seed):
    rng = random.Random(seed)
    world, author = World(random.Random(seed)), Author(rng)
    workflow = author.load(project, world)
    run_id = workflow.run(concurrency=rng.choice([1, 2, 16])).run_id
    world.go_back_to_the_crash()
    for _ in range(7):
        record, before, allowed = last_record(), Counter(world.paid), set()
        with suppress(yamldag.Refused):
            answer(run_id, approved=rng.random() < 0.85)
        doubts = [node for node in record.nodes.values() if node.in_doubt and node.effect and rng.random() < 0.6]
        done = {node.id: record_name(node) for node in doubts if record_name(node) in world.paid}
        rerun = [node.id for node in doubts if node.id not in done and record_name(node)]
        if record.nodes and rng.random() < 0.2:
            rerun.append(rng.choice(list(record.nodes)))
        reload = rng.random() < 0.4
        if reload:
            author.edit()
            workflow = author.load(project, world)
        for _ in range(2):
            try:
                print(done, rerun, reload, author.files, {n.id:(n.status,n.in_doubt) for n in record.nodes.values()}, world.paid, sep="\n  ")
                workflow.resume(run_id, done=done, rerun=rerun, reload=reload)
                break
            except yamldag.Refused as refusal:
                rerun = re.findall(r"--rerun '?([^' ]+)", str(refusal).rpartition("resume with:")[2]) if "resume with:" in str(refusal) else []
        allowed = calls_named(record, rerun)
        repeated = {name for name, count in Counter(world.paid).items() if count > max(1, before[name])}
        assert {name for name in repeated if "finally" not in name} <= allowed
        world.go_back_to_the_crash()
