"""`patch`, `plan` and `run --ask`, against a scripted model."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from support.model_server import ModelServer
from support.patches import add, update
from support.project import COMMAND, PATIENCE

WORKFLOW = """\
inputs: {who: {type: string}}
secrets: [UNSET_KEY]
planner: {tools: [value, note]}
nodes:
  # Greets.
  hello: {tool: value, args: {value: hello}}  # briefly
  first: {tool: note, args: {text: first}, tags: audited}
"""
CONFIG = """
tools:
  note:
    params: {text: {type: string}}
    run: echo $<params.text> >> notes
  look:
    params: {path: {type: string}}
    tool: file.read
    args:
      path: data/$<params.path>
"""
NOTE = add("second", tool="note", args={"text": "$<hello.output>"})
CHANGE = {"reason": "As asked.", "ops": [update("hello", args={"value": "hi"}), NOTE]}
PATCHED = WORKFLOW.replace("value: hello", "value: hi") + (
    "  second:\n    tool: note\n    args:\n      text: $<hello.output>\n    tags: [audited]\n"
)


@pytest.fixture
def model(project, monkeypatch):
    project.write("yamldag.yaml", CONFIG)
    project.write("w.yaml", WORKFLOW)
    with ModelServer(CHANGE) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_patch_shows_the_change_and_saves_it_with_its_tags(project, model):
    project.write("rules/audit.yaml", "match: {tags: audited}\ncheck: {tool: value, args: {value: 1}}")
    result = project.cli("patch", "w.yaml", "say hi", "-o", "p.yaml")
    assert result.code == 0 and "hello -> hi" in result.out and "check gained: audit" in result.out
    assert (project.root / "w.yaml").read_text() == WORKFLOW and not project.lines("notes")
    assert "second@audit" in project.cli("graph", "w.yaml", "--patch", "p.yaml").out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_write_keeps_all_else_about_the_file(project, model, encoding):
    path = project.write("real.yaml", WORKFLOW.replace("\n", "\r\n").encode(encoding))
    path.chmod(0o640)
    (project.root / "link.yaml").symlink_to(path)
    assert project.cli("patch", "link.yaml", "say hi", "--write").code == 0
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (PATCHED.replace("\n", "\r\n").encode(encoding), 0o640)


def test_an_edit_made_meanwhile_is_never_overwritten(project, model):
    model.script(lambda request: project.write("w.yaml", WORKFLOW + "# mine\n") and CHANGE)
    result = project.cli("patch", "w.yaml", "say hi", "--write")
    assert (result.code, project.lines("w.yaml")[-1]) == (2, "# mine") and "edited meanwhile" in result.err
    assert not list(project.root.glob(".yamldag-*"))


def test_a_file_made_meanwhile_is_never_overwritten(project, model):
    model.script(
        lambda request: project.write("new.yaml", "mine") and {"ops": [add("a", tool="value", args={"value": 1})]}
    )
    assert (project.cli("plan", "count", "-o", "new.yaml").code, project.lines("new.yaml")) == (2, ["mine"])


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("patch w.yaml hi -o w.yaml", "use --write"),
        ("patch w.yaml hi -o lost/p.yaml", "no folder"),
        ("plan hi -o w.yaml", "already exists"),
        ("plan hi --tool nope", "unknown tool 'nope'"),
    ],
)
def test_a_bad_command_line_costs_no_request(project, model, words, why):
    result = project.cli(*words.split())
    assert (result.code, model.requests) == (2, []) and why in result.err


def test_a_plan_needs_leave_for_a_side_effect(project, model):
    model.script({"ops": [add("hello", tool="value", args={"value": "no"}), NOTE]})
    refused = project.cli("plan", "take a note", "-o", "new.yaml")
    assert (refused.code, len(model.requests), project.lines("new.yaml")) == (2, 3, [])
    printed = project.cli("plan", "take a note", "--tool", "note").out
    assert project.cli("plan", "take a note", "--tool", "note", "-o", "new.yaml").code == 0
    assert project.lines("new.yaml") == printed.splitlines() and not project.lines("notes")
    assert (project.cli("run", "new.yaml").code, project.lines("notes")) == (0, ["no"])


def test_an_empty_plan_is_refused(project, model):
    model.script({"ops": []})
    assert [project.cli("plan", "nothing", *more).code for more in ([], ["--run"])] == [2, 2]


def test_a_plan_that_runs_is_repaired_and_answered(project, model):
    project.write("data/new", "42")
    first, second = add("find", tool="look", args={"path": "old"}), update("find", args={"path": "new"})
    model.script({"ops": [first]}, {"ops": [second]}, "It is 42.")
    report = project.cli("plan", "find the number", "--run", "--json", "-o", "new.yaml").json
    assert (report["status"], report["nodes"]["find"]["origin"], report["answer"]) == (
        "succeeded",
        "model",
        "It is 42.",
    )
    assert "      path: old" in project.lines("new.yaml")
    model.script({"ops": [add("find", tool="look", args={"path": "new"})]}, "It is 42.")
    assert project.cli("plan", "find the number", "--run").out == "It is 42.\n"


def test_a_dry_run_shows_the_patched_plan(project, model):
    result = project.cli("run", "w.yaml", "-i", "who=me", "--ask", "say hi", "--dry-run", "--json")
    assert result.json["nodes"]["second"]["origin"] == "model" and not project.lines("notes")


@pytest.mark.parametrize(("reply", "code", "notes"), [(b"y\n", 0, 2), (b"n\n", 2, 0), (b"\n", 2, 0), (b"\x03", 130, 0)])
def test_a_terminal_confirms_what_was_asked(project, model, reply, code, notes):
    screen, terminal = pty.openpty()
    in_foreground = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    words = [sys.executable, "-c", in_foreground, *COMMAND, "run", "w.yaml", "-i", "who=me", "--ask", "say hi"]
    with subprocess.Popen(words, stdin=terminal) as process, open(screen, "r+b", buffering=0) as person:
        os.close(terminal)
        shown = b""
        while b"[y/N]" not in shown:
            shown += person.read(4096)
        assert b"new side effect: note" in shown and not project.lines("notes")
        person.write(reply)
        with suppress(OSError):
            while person.read(4096):
                pass
        assert (process.wait(PATIENCE), len(project.lines("notes"))) == (code, notes)
