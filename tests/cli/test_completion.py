import os
import pty
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

GOOD = "nodes: {a: {run: echo}}"


def offered(project, line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return project.cli(env={"_YAMLDAG_COMPLETE": "bash_complete", **words}).out.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("yamldag vali", ["plain,validate"]),
        ("yamldag validate --st", ["plain,--strict"]),
        ("yamldag run d", ["plain,daily.yaml", "plain,deploy.yml"]),
        ("yamldag test dai", ["plain,daily.test.yaml", "plain,daily.yaml"]),
        ("yamldag run temp", ["file,temp"]),
        ("yamldag run my", ["file,my"]),
    ],
)
def test_commands_and_files_are_completed(project, line, expected):
    for name in ("templates/daily.yaml", "templates/daily.test.yaml", "deploy.yml", "my job.yaml", "data.csv"):
        project.write(name, GOOD)
    assert offered(project, line) == expected


def test_runs_are_completed(project):
    assert offered(project, "yamldag show ") == ["plain,last"]
    assert offered(project, "yamldag resume ") == ["plain,last"] and not (project.root / ".yamldag").exists()
    run_id = project.run(GOOD).run_id
    assert offered(project, f"yamldag logs {run_id[:3]}") == [f"plain,{run_id}"]


def test_the_script_registers_the_command(project):
    assert "_yamldag_completion yamldag" in project.cli("completion", "bash").out


@pytest.mark.skipif(not shutil.which("zsh"), reason="no zsh; .ci/run installs it")
def test_the_documented_line_works_in_a_bare_zsh(project):
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(project.root), "TERM": "vt100"}
    terminal, inner = pty.openpty()
    with subprocess.Popen(
        ["zsh", "-fi"], stdin=inner, stdout=inner, stderr=inner, env=env, start_new_session=True
    ) as zsh:
        os.write(terminal, b'eval "$(yamldag completion zsh)"; echo re""ady\n')
        shown = b""
        for awaited, keys in ((b"ready", b"yamldag vali\t"), (b"date", b"")):
            while awaited not in shown and select.select([terminal], [], [], 30)[0]:
                shown += os.read(terminal, 4096)
            os.write(terminal, keys)
        zsh.kill()
    os.close(terminal)
    os.close(inner)
    assert (b"date" in shown, b"not found" in shown) == (True, False), shown
