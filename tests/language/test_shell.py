"""Shell commands, as a workflow's author meets them."""

import json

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
