import pytest

NAME = "jobs/a,b: 5%.yaml"
BROKEN = 'nodes:\n  a:\n    run: echo\n    "{5%}": 1\n  b: {run: echo, fallback: 0}\n'


@pytest.fixture(autouse=True)
def outside_github(monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)


def test_finding_nothing_still_prints_each_format(project):
    as_json, as_sarif, as_github = (project.cli("validate", "--format", form) for form in ("json", "sarif", "github"))
    assert (as_json.json, as_sarif.json["runs"][0]["results"], as_github.out) == ([], [], "")
    assert {as_json.code, as_sarif.code, as_github.code} == {2}


def test_github_gets_one_escaped_line_for_each_problem(project):
    project.write(NAME, BROKEN)
    error, warning = project.cli("validate", "--format", "github").out.splitlines()
    assert error.startswith("::error file=jobs/a%2Cb%3A 5%25.yaml,line=4,col=")
    assert ",title=unknown-key::" in error and "{5%25}" in error and "%0Ahint: " in error
    assert warning.startswith("::warning file=")


def test_paths_start_from_githubs_checkout(project):
    project.write("jobs/w.yaml", BROKEN)
    result = project.cli("validate", "--format", "github", cwd="jobs", env={"GITHUB_WORKSPACE": str(project.root)})
    assert result.out.startswith("::error file=jobs/w.yaml,")


def test_sarif_names_the_rule_and_the_place(project):
    project.write(NAME, BROKEN)
    result = project.cli("validate", "--format", "sarif")
    [run] = result.json["runs"]
    error, warning = run["results"]
    assert (result.code, result.json["version"], error["level"], warning["level"]) == (2, "2.1.0", "error", "warning")
    assert run["tool"]["driver"]["rules"][error["ruleIndex"]]["id"] == error["ruleId"] == "unknown-key"
    for rule in run["tool"]["driver"]["rules"]:
        assert rule["fullDescription"]["text"].endswith(".") and len(rule["fullDescription"]["text"]) <= 1024
        assert rule["help"]["text"].startswith(rule["fullDescription"]["text"])
    assert "{{5%}}" in error["message"]["text"]
    place = error["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("jobs/a%2Cb%3A%205%25.yaml", 4)
