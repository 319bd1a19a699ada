"""Shell commands, as a workflow's author uses them."""

import json
import sys

import pytest


def problems(project, workflow):
    project.write("w.yaml", json.dumps(workflow))
    return project.cli("validate", "--format", "json").json


def reading(path):
    return {"nodes": {"a": {"tool": "file.read", "args": {"path": path}}}}


def with_env(**env):
    return {"nodes": {"a": {"run": "true", "env": env}}}


@pytest.mark.parametrize(
    ("workflow", "name"),
    [
        (reading("$HOME/a"), "HOME"),
        (reading("out/${day}-$<run.id>.csv"), "day"),
        (reading("${TMPDIR:-/tmp}/a"), "TMPDIR"),
        (reading("$folder/a"), "folder"),
        ({"nodes": {"a": {"run": "true", "args": {"cwd": "$HOME"}}}}, "HOME"),
        (
            {"inputs": {"f": {"type": "string", "format": "path", "default": "$HOME/a"}}, **reading("$<inputs.f>")},
            "HOME",
        ),
        ({"nodes": {"a": {"tool": "sql", "args": {"url": "sqlite:///${DB}.db", "query": "select 1"}}}}, "DB"),
        (with_env(PATH="bin:${PATH}"), "PATH"),
        (with_env(PATH="$VENV/bin:$<env.PATH>"), "VENV"),
        (with_env(PYTHONPATH="lib:$PYTHONPATH"), "PYTHONPATH"),
        (with_env(KUBECONFIG="$HOME/.kube/prod"), "HOME"),
    ],
)
def test_a_shell_variable_where_no_shell_reads_it(project, workflow, name):
    (found,) = problems(project, workflow)
    assert (found["severity"], f"$<env.{name}>" in found["hint"]) == ("error", True)


@pytest.mark.parametrize(
    "workflow",
    [
        *map(reading, ["Outer$Inner.class", "~$report.xlsx", "cost in $.csv", "$<'$'>HOME", "$<env.HOME>/a"]),
        with_env(LD_LIBRARY_PATH="$ORIGIN/lib", GREETING="hello $USER", PATH="bin:$<env.PATH>"),
    ],
)
def test_a_dollar_sign_may_be_text(project, workflow):
    assert problems(project, workflow) == []


def outcome(project, node, value):
    return project.run(json.dumps({"inputs": {"x": {"default": value}}, "nodes": {"a": node}})).nodes["a"]


PRINT = "print('<$<inputs.x>>')"


@pytest.mark.parametrize(
    "node",
    [
        {"run": [sys.executable, "-c", PRINT]},
        {"run": ["timeout", 9, "sh", "-c", "echo '<$<inputs.x>>'"]},
        {"run": [sys.executable], "args": {"stdin": PRINT}},
        {"run": f"cd .; cat | {sys.executable} -", "args": {"stdin": PRINT}},
        {"run": f"{sys.executable} -c \"print('<$CITY>')\"", "env": {"CITY": "$<inputs.x>"}},
        {"run": ["sh", "-c", f'{sys.executable} -c "$CODE"'], "env": {"CODE": PRINT}},
        {"run": f"#!{sys.executable} -S\n{PRINT}"},
    ],
)
def test_a_value_cannot_change_another_program(project, node):
    assert outcome(project, node, "New York").output == "<New York>"
    error = outcome(project, node, "'+str(6*7)+'").error
    assert (error["kind"], "$<inputs.x | code>" in error["message"]) == ("args", True)


@pytest.mark.parametrize(
    ("node", "value", "output"),
    [
        ({"run": "$<inputs.x | code>"}, "echo a; echo b", "a\nb"),
        ({"run": ["sh", "-c", "$<inputs.x | code>"]}, "echo a; echo b", "a\nb"),
        ({"run": "sh", "args": {"stdin": "$<inputs.x | code>"}}, "echo a; echo b", "a\nb"),
        ({"run": "cat", "args": {"stdin": "echo $<inputs.x>"}}, "'", "echo '"),
        ({"run": ["printf", "<%s>", "$<inputs.x | words>", "c"]}, ["a b", 1], "<a b><1><c>"),
        ({"run": "#!/bin/sh\nprintf '<%s>' $<inputs.x>; env | grep -c __yamldag || :"}, "a '$b", "<a '$b>0"),
        ({"run": "#!/usr/bin/env bash\na=($<inputs.x>); echo ${#a[@]}"}, [1, 2], "2"),
        ({"run": "set -- $<range(inputs.x) | words>; echo $# ${!#}"}, 9000, "9000 8999"),
    ],
)
def test_outputs(project, node, value, output):
    assert outcome(project, node, value).output == output


def test_a_workflows_variable_is_followed_into_a_program(project):
    nodes = {
        "data": {"run": "sh -c 'echo \"$CITY\"'"},
        "code": {"run": "sh -c \"echo '$CITY'\""},
        "own": {"run": "sh -c \"echo '$CITY'\"", "env": {"CITY": "Oslo"}},
    }
    workflow = {"inputs": {"city": "L'Aquila"}, "env": {"CITY": "$<inputs.city>"}, "nodes": nodes}
    data, code, own = project.run(json.dumps(workflow)).nodes.values()
    assert (data.output, code.error["kind"], own.output) == ("L'Aquila", "args", "Oslo")


def test_a_large_script_is_streamed_to_its_interpreter(project):
    nodes = {
        "dump": {"run": "seq 300000 | sed 's/^/# /'; echo echo done"},
        "load": {"run": ["sh"], "args": {"stdin": "$<dump.output | code>"}},
    }
    assert project.run(json.dumps({"nodes": nodes})).nodes["load"].output == "done"


def test_a_value_cannot_turn_cwd_into_the_home_folder(project):
    error = outcome(project, {"run": "pwd", "args": {"cwd": "$<''>$<inputs.x>"}}, "~").error
    assert "leads outside" in error["message"]


def test_a_whole_value_as_a_program_is_found_by_validate(project):
    node = {"run": ["psql"], "args": {"stdin": "$<env.HOME>"}}
    assert [each["code"] for each in problems(project, {"nodes": {"a": node}})] == ["shell-program-text"]


@pytest.mark.parametrize(
    "workflow",
    [
        {"nodes": {"a": {"run": "ls", "parse": "lines"}, "b": {"run": "rm $<a.output>"}}},
        {
            "tools": {"rm": {"params": {"files": {"type": "array"}}, "run": "rm $<params.files>"}},
            "nodes": {name: {"tool": "rm", "args": {"files": ["a"]}} for name in "ab"},
        },
    ],
)
def test_a_known_list_as_a_bare_argument_is_found_by_validate(project, workflow):
    assert [each["code"] for each in problems(project, workflow)] == ["shell-list"]
