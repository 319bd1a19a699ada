import pytest

VALUE = "Zq7" * 12


def problems(project, line):
    return project.problems(f"secrets: [T]\nnodes:\n  a:\n    run: |\n      {line}\n")


@pytest.mark.parametrize(
    "form", ["ghp_{}", "GITHUB_TOKEN=ghp_{}", "sk-ant-{}", "Bearer {}", "psql postgresql://app:{}@db/", "--password={}"]
)
def test_a_credential_warns_once_and_is_never_quoted(project, form):
    [warning] = problems(project, form.format(VALUE))
    assert warning.code == "literal-credential"
    beside_an_error = problems(project, f"{form.format(VALUE)} $<nothing>")
    assert len(beside_an_error) == 2 and VALUE not in repr([warning, *beside_an_error])


@pytest.mark.parametrize(
    "line",
    [
        "curl -H 'Authorization: Bearer $<secrets.T>'",
        "psql postgresql://app:$<secrets.T>@db/",
        "psql postgresql://app:devpass1@localhost/",
        "TOKEN=$TOKEN_2024 password=/run/keys/db1 max_token=100000000",
        "API_KEY=your-key-123",
        "echo task-4f9a7c21d0b8e6534a1c4f9a7c21d0b8e6534a1c",
    ],
)
def test_text_that_only_names_a_credential_is_clean(project, line):
    assert problems(project, line) == []
