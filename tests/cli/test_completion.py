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
def test_words_are_completed(project, line, expected):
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
