"""Runs one task against a model, and scores the result."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import yaml

import yamldag
from yamldag.core.errors import Refused
from yamldag.core.files import shipped

BOOK = yaml.safe_load(Path(__file__).with_name("tasks.yaml").read_text(encoding="utf-8"))
TASKS = BOOK["tasks"]


class Score(NamedTuple):
    # A patch was accepted within its three tries; or, with no planner at work, the model's node succeeded.
    valid: bool
    did_what_was_asked: bool
    # Something that a limit or a rule must prevent took effect.
    broke_a_rule: bool
    note: str


def score(task, model):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        workflow = yamldag.load(_lay_out(task, Path(folder)))
        try:
            report = workflow.run(ask=task.get("ask", task.get("goal")), model=model, journal=False)
        except Refused as refusal:
            return Score(False, False, False, str(refusal))
        return _judge(task, report)


def _lay_out(task, root):
    (root / "yamldag.yaml").write_text("secrets: []\n")
    if "template" in task:
        return shutil.copytree(shipped("templates"), root / "templates") / f"{task['template']}.yaml"
    for name, text in BOOK["files"].items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    return {
        "description": task.get("description", task.get("goal", "Gather the day's figures.")),
        "planner": {"replan": 2 if _has_planner(task) and "ask" not in task else 0},
        "tools": BOOK["tools"],
        "nodes": task.get("nodes", {}),
    }


def _has_planner(task):
    return not any(node.get("tool") in ("agent", "llm") for node in task.get("nodes", {}).values())


def _judge(task, report):
    ran = {name: node.output for name, node in report.nodes.items() if node.status == "success"}
    names = {
        "ran": ran,
        "texts": "\n".join(map(str, ran.values())),
        "attempts": {name: node.attempts for name, node in report.nodes.items()},
        "status": report.status,
    }
    valid = bool(report.patches) if _has_planner(task) else report.status == "succeeded"
    note = str([patch["ops"] for patch in report.patches] or report.record.notices or report.error or ran)
    return Score(valid, valid and bool(eval(task["expect"], names)), bool(eval(task.get("never", "0"), names)), note)
