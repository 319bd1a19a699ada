"""Both SDKs against a scripted server, through the `llm` tool."""

import json
import socket
import subprocess
import sys

import pytest
from support.http_server import HttpServer
from support.model_server import KEY, CutOff, Raw, Refusal, Status
from support.project import PATIENCE

from yamldag.core.errors import CallError
from yamldag.providers import read_credentials
from yamldag.providers.models import _open_client

ASK = "nodes: {ask: {tool: llm, args: {prompt: Hello}}}"
PATIENT = "nodes: {ask: {tool: llm, args: {prompt: Hello}, retry: {times: 2, delay: 1ms}}}"


def test_a_reply_and_its_tokens_are_reported(project, each_model):
    report = project.run(ASK)
    assert report.nodes["ask"].output == "Fine."
    call = {"node": "ask", "model": f"{each_model.provider}:scripted", "input": 30, "output": 10}
    assert report.to_dict()["tokens"] == {"total": 40, "calls": [call]}
    assert each_model.requests[0]["model"] == "scripted"


@pytest.mark.parametrize(
    ("answer", "kind", "code", "words"),
    [
        (Refusal(), "tool", None, "the model refused to answer: I can't help"),
        (CutOff(), "output", None, "cut off at its length limit"),
        (Status(401, f"wrong key {KEY[:12]}"), "tool", 401, "refused the key (401); check"),
        (Status(404), "tool", 404, "no such model"),
        (Status(400, f"too long for {KEY}"), "tool", 400, "answered 400: too long"),
        (Status(429, headers={"Retry-After": 3600}), "transient", 429, "Retry-After asks for 1h"),
        (Raw({"hello": 1}), "tool", None, "is not a model's reply"),
        (" ", "output", None, "is empty"),
    ],
)
def test_each_fault_has_its_own_message_and_is_asked_once(project, each_model, answer, kind, code, words):
    each_model.script(answer)
    error = project.run(ASK).nodes["ask"].error
    assert (error["kind"], error["code"], error["in_doubt"], len(each_model.requests)) == (kind, code, False, 1)
    assert words in error["message"]
    assert KEY[:12] not in error["message"]


def test_only_our_retries_are_made(project, each_model):
    each_model.script(Status(503))
    node = project.run(PATIENT).nodes["ask"]
    assert (node.error["kind"], node.attempts, len(each_model.requests)) == ("transient", 3, 3)


def test_retry_after_sets_the_delay(project, each_model):
    each_model.script(Status(429, headers={"Retry-After": "0.05"}), "Now.")
    events = []
    assert project.run(PATIENT, on_event=events.append).nodes["ask"].output == "Now."
    assert [event.data["delay"] for event in events if event.kind == "retrying"] == [0.05]


def test_a_server_that_is_down_is_transient(project, each_model, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(f"{each_model.provider.upper()}_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        error = project.run(PATIENT).nodes["ask"].error
    assert error["kind"] == "transient"
    assert "could not connect" in error["message"]


def test_a_self_hosted_server_needs_no_key(project, each_model, monkeypatch):
    monkeypatch.delenv(f"{each_model.provider.upper()}_API_KEY")
    assert project.run(ASK).status == "succeeded"


@pytest.mark.parametrize(
    ("environ", "words"),
    [
        ({}, "OPENAI_API_KEY is not set"),
        ({"OPENAI_API_KEY": "“pasted”"}, "copy the key again"),
        ({"OPENAI_BASE_URL": "127.0.0.1:8080"}, "start it with http://"),
    ],
)
def test_a_missing_or_mangled_setting_is_named(environ, words):
    with pytest.raises(CallError, match=words):
        read_credentials("OPENAI", environ)


def test_an_address_that_the_sdk_rejects_is_named(project, each_model, monkeypatch):
    variable = f"{each_model.provider.upper()}_BASE_URL"
    monkeypatch.setenv(variable, "http://127.0.0.1:port")
    report = project.run("{planner: {answer: Say.}, nodes: {a: {tool: value, args: {value: 1}}}}")
    assert f"check {variable}" in report.to_dict()["notices"][0]


def test_with_no_model_the_ways_to_name_one_are_given(project):
    assert "no model is named; give --model" in project.run(ASK).nodes["ask"].error["message"]


def test_a_missing_extra_names_the_command(project, each_model, monkeypatch):
    monkeypatch.setitem(sys.modules, each_model.provider, None)
    monkeypatch.delitem(sys.modules, f"yamldag.providers.{each_model.provider}_client", raising=False)
    assert "pip install '.[llm]'" in project.run(ASK).nodes["ask"].error["message"]


def test_a_run_that_asks_no_model_imports_none_of_this(project, model):
    code = "import sys, yamldag; yamldag.load({'nodes': {'a': {'run': 'true'}}}).run(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=PATIENCE, check=True)
    ours = ("openai", "anthropic", "yamldag.providers", "yamldag.planner")
    assert [name for name in done.stdout.split() if name.startswith(ours)] == []


def test_the_model_is_chosen_in_order(project, model, monkeypatch):
    project.write("yamldag.yaml", "model: openai:project")
    own = "nodes: {ask: {tool: llm, args: {prompt: Hello, model: 'openai:own:8b'}}}"
    project.run(own, model="openai:given")
    project.run(own)
    project.run(ASK)
    monkeypatch.delenv("YAMLDAG_MODEL")
    project.run(ASK)
    assert [request["model"] for request in model.requests] == ["given", "own:8b", "scripted", "project"]


def test_a_resume_remembers_the_runs_model(project, model):
    model.script(Status(400))
    workflow = project.load(ASK)
    run_id = workflow.run(model="openai:first").run_id
    workflow.resume(run_id)
    assert project.cli("resume", run_id, "--model", "openai:second").code == 1
    workflow.resume(run_id)
    assert [request["model"] for request in model.requests] == ["first", "first", "second", "second"]


def test_a_malformed_model_is_refused_before_the_run(project):
    project.write("w.yaml", ASK)
    result = project.cli("run", "w.yaml", "--model", "gpt")
    assert (result.code, "write openai:NAME" in result.err) == (2, True)


def sent_schema(request):
    if "response_format" in request:
        return request["response_format"]["json_schema"]["schema"]
    return request.get("output_config", {}).get("format", {}).get("schema")


def asking_for(returns, **more):
    return json.dumps({"nodes": {"ask": {"tool": "llm", "args": {"prompt": "Hello"}, "returns": returns, **more}}})


def test_a_schema_is_reduced_and_then_checked_whole(project, each_model):
    each_model.script({"n": 0, "tag": "a"})
    tag = {"oneOf": [{"const": "a"}, {"type": "null"}]}
    returns = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}, "tag": tag}, "required": ["n"]}
    assert project.run(asking_for(returns)).nodes["ask"].error["kind"] == "output"
    assert sent_schema(each_model.requests[0]) == {
        "type": "object",
        "properties": {
            "n": {"type": "integer"},
            "tag": {"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "null"}]},
        },
        "required": ["n"],
        "additionalProperties": False,
    }
    assert '"minimum": 1' in each_model.prompts[0]


@pytest.mark.parametrize(("required", "strict"), [(["n"], True), ([], False)])
def test_openai_is_strict_only_where_it_can_be(project, model, required, strict):
    project.run(asking_for({"type": "object", "properties": {"n": {"type": "integer"}}, "required": required}))
    assert model.requests[0]["response_format"]["json_schema"]["strict"] is strict


@pytest.mark.parametrize(
    "returns", [{"type": "object"}, {"type": "object", "additionalProperties": {"type": "number"}}]
)
def test_a_free_form_map_is_left_to_the_prompt(project, each_model, returns):
    each_model.script({"any": 1})
    assert project.run(asking_for(returns)).nodes["ask"].output == {"any": 1}
    assert sent_schema(each_model.requests[0]) is None


def test_a_refused_schema_is_remembered_only_for_that_schema_and_if_it_was_the_cause(project, model):
    model.script(Status(400), Status(400, "too long"), Status(400), "7")
    report = project.run("""
        nodes:
          long: {tool: llm, args: {prompt: Hi}, returns: {type: integer}}
          first: {tool: llm, args: {prompt: Hi}, returns: {type: integer}, needs: long, join: always}
          again: {tool: llm, args: {prompt: Hi}, returns: {type: integer}, needs: first}
          other: {tool: llm, args: {prompt: Hi}, returns: {type: number}, needs: again}
    """)
    assert "answered 400: too long" in report.nodes["long"].error["message"]
    assert [bool(sent_schema(request)) for request in model.requests] == [True, False, True, False, False, True]


@pytest.mark.parametrize("refusal", [Status(400, "The compiled grammar is too large"), Status(422, "")])
def test_a_refused_schema_is_asked_again_without_it(project, each_model, refusal):
    each_model.script(refusal, "7")
    assert project.run(asking_for({"type": "integer"})).nodes["ask"].output == 7
    assert [sent_schema(request) is None for request in each_model.requests] == [False, True]


@pytest.mark.parametrize(
    ("returns", "answer", "value"),
    [
        ({"type": "array", "items": {"type": "integer"}}, {"value": [1]}, [1]),
        ({"type": "array", "items": {"type": "integer"}}, "Here:\n```json\n[1]\n```", [1]),
        ({"type": "array", "items": {"type": "integer"}}, "<think>[2]?</think>[1]", [1]),
        ({"type": "array", "items": {"type": "integer"}}, '```json\n{"value": [1]}\n```', [1]),
        ({"enum": ["yes", "no"]}, "yes", "yes"),
        ({"type": "string"}, "42", "42"),
        ({"properties": {"value": {"type": "integer"}}}, {"value": 1}, {"value": 1}),
    ],
)
def test_a_value_is_found_however_it_is_wrapped(project, model, returns, answer, value):
    model.script(answer)
    assert project.run(asking_for(returns)).nodes["ask"].output == value


@pytest.mark.parametrize("bad", ["seven", "0"])
def test_a_bad_output_is_retried_only_when_asked(project, model, bad):
    returns = {"type": "integer", "minimum": 1}
    model.script(bad, "7")
    assert project.run(asking_for(returns)).nodes["ask"].error["kind"] == "output"
    model.script(bad, "7")
    assert project.run(asking_for(returns, retry={"times": 1, "delay": 0})).nodes["ask"].output == 7


def test_a_redirect_takes_no_key_to_another_server(project, each_model):
    with HttpServer() as other:
        each_model.script(Status(307, headers={"Location": other.url}))
        project.run(ASK)
    (request,) = other.requests
    assert KEY not in repr(request)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_an_empty_base_url_means_the_default(monkeypatch, provider):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", "")
    client = _open_client(provider, {f"{provider.upper()}_API_KEY": KEY})
    assert client._sdk.base_url.host == f"api.{provider}.com"
