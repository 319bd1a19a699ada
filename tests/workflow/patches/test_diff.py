"""`yamldag diff`."""

import subprocess

import pytest

OLD = """
concurrency: 4
nodes:
  a: {run: echo a, timeout: 60, tags: [x, payment]}
  b: {tool: value, args: {value: 1}, needs: a}
  c: {tool: value, args: {value: 3.10}}
  gone: {tool: value, args: {value: 1}}
"""
RULE = "match: {tags: payment}\ncheck: {tool: value, args: {value: 1}}"


def test_only_meaning_counts(project):
    project.write("old.yaml", OLD)
    project.write(
        "new.yaml",
        """
        x-one: &one {tool: value, args: {value: 1}}
        nodes:  # in another order
          gone: *one
          c: {args: {value: 3.10}, tool: value, join: all_succeeded}
          b: {<<: *one, needs: [a]}
          a: {tool: shell, args: {run: echo a}, timeout: 1m, tags: [payment, x]}
        concurrency: "4"
        """,
    )
    result = project.cli("diff", "old.yaml", "new.yaml")
    assert (result.code, result.out) == (0, "no changes\n")


def test_each_kind_of_change_is_shown(project):
    project.write("rules/risk.yaml", RULE)
    project.write("old.yaml", OLD)
    project.write(
        "new.yaml",
        """
        nodes:
          a: {run: echo a, timeout: 60}
          b: {run: "echo `b`\\e[2J", tags: payment}
          c: {tool: value, args: {value: 3.1}, needs: new}
          new: {tool: file.write, args: {path: out/x, content: x}}
        """,
    )
    assert project.cli("diff", "old.yaml", "new.yaml").out.splitlines() == [
        "~ settings",
        "    - concurrency: removed, was 4",
        "~ a: changed",
        "    - tags: removed, was [payment, x]",
        "    - check lost: risk",
        "~ b: retooled from value to shell",
        "    ! new side effect: shell",
        "    + tags: [payment]",
        '    + args.run: "echo `b`\\u001b[2J"',
        "    - args.value: removed, was 1",
        "    - no longer waits for a",
        "    + check gained: risk",
        "~ c: changed",
        "    ~ args.value: 3.10 -> 3.1",
        "    + waits for new",
        "+ new: added, calls file.write",
        "    ! new side effect: file.write",
        "    + args.path: out/x",
        "    + args.content: x",
        "- gone: removed, calls value",
    ]
    markdown = project.cli("diff", "old.yaml", "new.yaml", "--format", "markdown").out
    assert "  - **check lost: `risk`**" in markdown and '`` "echo `b`\\u001b[2J" ``' in markdown
    edge = {"kind": "edge", "how": "added", "node": "c", "name": "new", "old": None, "new": None}
    assert edge in project.cli("diff", "old.yaml", "new.yaml", "--format", "json").json


@pytest.fixture
def committed(project):
    project.write("yamldag.yaml", "tools: {charge: {run: echo old, tags: payment}}")
    project.write("policy/deep/risk.yaml", RULE)
    (project.root / "rules").symlink_to("policy")
    project.write("templates/w.yaml", "nodes: {kid: {tool: workflow, args: {file: kid.yaml}}}")
    project.write("templates/kid.yaml", "nodes: {pay: {tool: charge}, page: {tool: template, args: {file: p.txt}}}")
    project.write("templates/p.txt", "old")
    project.write("broken.yaml", "nodes: {a: {tool: nothing}}")
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm first"):
        subprocess.run(["git", *words.split()], check=True)
    return project


@pytest.mark.parametrize(("cwd", "old"), [(".", "w.yaml"), ("templates", "w.yaml"), ("templates", "templates/w.yaml")])
def test_a_commit_is_read_with_its_own_project(committed, cwd, old):
    (committed.root / "policy/deep/risk.yaml").unlink()
    committed.write("yamldag.yaml", "tools: {charge: {run: echo new, tags: payment}}")
    committed.write("templates/p.txt", "new")
    out = committed.cli("diff", f"HEAD:{old}", "w.yaml", cwd=cwd).out
    assert "~ kid/pay: changed\n    - check lost: risk" in out
    assert "tools.charge.run: echo old -> echo new" in out and "template text: old -> new" in out


@pytest.mark.parametrize(
    ("old", "why"),
    [
        ("nowhere:w.yaml", "git can't read 'nowhere'"),
        ("HEAD:lost.yaml", "HEAD has no file lost.yaml"),
        ("HEAD:broken.yaml", "HEAD:broken.yaml:1:"),
        ("lost.yaml", "no such file"),
    ],
)
def test_a_side_that_cannot_be_read_is_an_error(committed, old, why):
    result = committed.cli("diff", old, "w.yaml")
    assert result.code == 2 and why in result.err
