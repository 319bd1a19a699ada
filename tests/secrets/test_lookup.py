import pytest

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.secrets import find_secrets


def test_the_environment_overrides_the_file_and_empty_values_are_unset(tmp_path):
    (tmp_path / ".env").write_text("A=file\nB=file\nC=file\nD=\nE\nOTHER=x\n")
    assert find_secrets("ABCDEF", tmp_path, {"A": "set", "C": ""}) == {"A": "set", "B": "file", "C": "file"}


def test_a_file_as_people_save_it(tmp_path):
    text = '\ufeffA=one\r\n# note\r\nexport B="two\r\nlines"\r\nC=pa$$${A}$A\r\n'
    (tmp_path / ".env").write_bytes(text.encode())
    assert find_secrets("ABC", tmp_path, {}) == {"A": "one", "B": "two\nlines", "C": "pa$$${A}$A"}


def test_no_file_or_a_virtual_environment_of_that_name(tmp_path):
    assert find_secrets(["A"], tmp_path, {}) == {}
    (tmp_path / ".env").mkdir()
    assert find_secrets(["A"], tmp_path, {}) == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("TOKEN=hunter2".encode("utf-16"), "save it as UTF-8"),
        (b'TOKEN="hunter2', "quotes"),
        ("TOKEN=\u201chunter2\u201d".encode(), "curly quotes"),
    ],
)
def test_a_broken_file_is_refused_only_when_it_is_needed(tmp_path, content, cause):
    (tmp_path / ".env").write_bytes(content)
    assert find_secrets(["TOKEN"], tmp_path, {"TOKEN": "x"}) == {"TOKEN": "x"}
    with pytest.raises(Refused, match=cause) as caught:
        find_secrets(["TOKEN"], tmp_path, {})
    assert "hunter2" not in str(caught.value)


def test_a_file_that_cannot_be_opened_is_refused(tmp_path):
    (tmp_path / ".env").symlink_to(".env")
    with pytest.raises(Refused, match="can't read"):
        find_secrets(["A"], tmp_path, {})


def test_curly_quotes_inside_straight_ones_belong_to_the_value(tmp_path):
    (tmp_path / ".env").write_bytes("TOKEN='\u201chunter2\u201d'".encode())
    assert find_secrets(["TOKEN"], tmp_path, {}) == {"TOKEN": "\u201chunter2\u201d"}


@pytest.mark.parametrize(
    ("environ", "dotenv", "ending"),
    [
        ({}, "OTHER=hunter2", ""),
        ({"SHOP_LOGIN": ""}, "", ": its value in the environment is empty"),
        ({}, "SHOP_LOGIN=", ": its value in .env is empty"),
        ({"shop_login": "hunter2"}, "", ": the environment has shop_login, but names are case-sensitive"),
        ({}, "Shop_Login=hunter2", ": .env has Shop_Login, but names are case-sensitive"),
    ],
)
def test_a_missing_secret_says_if_it_is_empty_or_in_another_case(project, monkeypatch, environ, dotenv, ending):
    project.write(".env", dotenv)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InvalidWorkflow) as caught:
        project.run("{secrets: [SHOP_LOGIN], nodes: {a: {run: echo $<secrets.SHOP_LOGIN>}}}")
    assert [each.message for each in caught.value.diagnostics] == [f"the secret SHOP_LOGIN is not set{ending}"]


@pytest.mark.parametrize("dotenv", [None, "OTHER=1", "SHOP=1".encode("utf-16"), "SHOP=1"])
@pytest.mark.parametrize(
    "workflow",
    [
        "nodes: {a: {run: echo $<env.SHOP>}}",
        "nodes: {a: {tool: value, args: {value: $<env.SHOP | upper>}}}",
        "{nodes: {a: {tool: value, args: {value: 1}}}, outputs: {shop: $<env.SHOP>}}",
        "{env: {URL: $<env.SHOP>}, nodes: {a: {run: 'true'}}}",
    ],
)
def test_a_missing_variable_mentions_dotenv_only_if_it_is_there(project, workflow, dotenv):
    if dotenv:
        project.write(".env", dotenv)
    try:
        message = project.run(workflow).error
    except Refused as refusal:
        message = str(refusal)
    assert "env has no key" in message
    assert (".env" in message) == ("write secrets.SHOP" in message) == (dotenv == "SHOP=1")
