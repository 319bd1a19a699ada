"""Replies and requests, against the SDKs' own types and the providers' documented limits."""

import json
from decimal import Decimal
from itertools import combinations
from typing import get_args

import pytest
from anthropic.types import RawMessageStreamEvent, StopReason
from anthropic.types.beta import BetaStopReason
from openai.types.chat import ChatCompletion
from openai.types.chat.chat_completion import Choice
from pydantic import TypeAdapter
from support.model_server import (
    CutOff,
    ModelServer,
    Raw,
    Refusal,
    Status,
    Stopped,
    ToolCall,
    completion_of,
    events_of,
    message_of,
)

# The error kind for each stop reason; None for a complete answer.
OUTCOMES = {
    **dict.fromkeys(["stop", "tool_calls", "function_call", "eos", "end_turn", "stop_sequence", "tool_use"]),
    **dict.fromkeys(["content_filter", "refusal"], "tool"),
    **dict.fromkeys(["length", "max_tokens", "model_length", "model_context_window_exceeded"], "output"),
    "schema_enforcement_failed": "output",
    **dict.fromkeys(["pause_turn", "server_timeout", "compaction", "abort", "error", "repetition"], "transient"),
    **dict.fromkeys(["not_yet_invented", None], "transient"),
}
REASONS = {
    # After the SDK's come those of vLLM, Mistral and Together.
    "openai": [
        *get_args(Choice.model_fields["finish_reason"].annotation),
        *("abort", "error", "repetition", "model_length", "eos"),
    ],
    "anthropic": sorted({*get_args(StopReason), *get_args(BetaStopReason)}),
}
PAYING = """
tools:
  pay: {params: {amount: {type: number}}, tool: value, args: {value: $<params.amount>}}
nodes:
  clerk: {tool: agent, args: {goal: Pay., tools: [pay], max_steps: 1, max_tokens: 900}}
"""


@pytest.fixture
def claude(monkeypatch):
    with ModelServer("Fine.", provider="anthropic") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def ask(project, returns=None, retry=0, **args):
    node = {"tool": "llm", "args": {"prompt": "Hello", **args}, "retry": {"times": retry, "delay": 0}}
    node |= {"returns": returns} if returns else {}
    return project.run(json.dumps({"nodes": {"ask": node}}), journal=False).nodes["ask"]


@pytest.mark.parametrize("answer", ["Fine.", Refusal(), CutOff(), ToolCall("pay", {"amount": 1})])
def test_the_scripted_server_sends_what_the_sdks_types_describe(answer):
    assert ChatCompletion.model_validate(completion_of(answer)).choices
    assert TypeAdapter(list[RawMessageStreamEvent]).validate_python(events_of(message_of(answer)))


def test_every_stop_reason_has_its_outcome(project, each_model):
    reasons = [*REASONS[each_model.provider], "not_yet_invented", None]
    each_model.script(lambda request: Stopped(reasons[int(request["messages"][0]["content"])]))
    nodes = {f"n{index}": {"tool": "llm", "args": {"prompt": str(index)}, "retry": 0} for index in range(len(reasons))}
    report = project.run(json.dumps({"nodes": nodes}))
    got = {reason: (report.nodes[f"n{index}"].error or {}).get("kind") for index, reason in enumerate(reasons)}
    assert got == {reason: OUTCOMES[reason] for reason in reasons}


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "abort"])
def test_an_unfinished_reply_is_not_acted_on_and_can_be_retried(project, each_model, reason):
    each_model.script(Stopped(reason, ToolCall("pay", {"amount": 5})), Refusal())
    report = project.run(PAYING)
    assert (report.status, list(report.nodes)) == ("failed", ["clerk"])
    assert [request["max_tokens"] for request in each_model.requests] == [900, 900]
    each_model.script(Stopped(reason, "Approved unless"), "Denied.")
    assert ask(project, retry=1).output == "Denied."


def test_a_tool_calls_numbers_keep_their_digits(project, each_model):
    each_model.script(ToolCall("pay", {"amount": Decimal("12345678901234567.10")}), "Paid.")
    project.run(PAYING)
    assert '"output": 12345678901234567.10}' in each_model.prompts[1]


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ([], "it has no stop reason"),
        ([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}], "Overloaded"),
    ],
)
def test_a_stream_that_ends_early_is_no_answer(project, claude, last, words):
    claude.script(Raw([*events_of(message_of("Approved unless"))[:-2], *last]))
    error = ask(project).error
    assert (error["kind"], words in error["message"]) == ("transient", True)


def test_a_gateway_may_answer_a_stream_with_one_message(project, claude):
    claude.script(Raw(message_of("Whole.")))
    assert ask(project).output == "Whole."


def test_anthropic_is_asked_for_a_long_streamed_answer_within_the_limits(project, claude):
    ask(project)
    ask(project, max_tokens=100_000)
    project.run("{planner: {max_tokens: 20000}, nodes: {a: {tool: llm, args: {prompt: Hi, max_tokens: 30000}}}}")
    sent = [(request["max_tokens"], request["stream"]) for request in claude.requests]
    assert sent == [(64_000, True), (100_000, True), (20_000, True)]


@pytest.mark.parametrize(
    ("refusal", "limit"),
    [
        ("max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens", 32_000),
        ("'max_tokens' or 'max_completion_tokens' is too large: 64000", 8192),
    ],
)
def test_a_model_with_a_lower_limit_is_asked_within_it(project, claude, refusal, limit):
    claude.script(lambda request: Status(400, refusal) if request["max_tokens"] > limit else "Fine.")
    report = project.run("nodes: {a: {tool: llm, args: {prompt: Hi}}, b: {tool: llm, args: {prompt: Hi}, needs: a}}")
    assert (report.status, [each["max_tokens"] for each in claude.requests]) == ("succeeded", [64_000, limit, limit])
    assert refusal in ask(project, max_tokens=64_000).error["message"]


@pytest.mark.parametrize(
    "refusal",
    [
        Status(400, "Unsupported parameter", details={"code": "unsupported_parameter", "param": "max_tokens"}),
        Status(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."),
    ],
)
def test_a_reasoning_model_behind_a_gateway_gets_the_newer_limit_and_keeps_its_schema(project, model, refusal):
    model.script(lambda request: refusal if "max_tokens" in request else "7")
    report = project.run("""
        nodes:
          a: {tool: llm, args: {prompt: Hi, max_tokens: 50}, returns: {type: integer}}
          b: {tool: llm, args: {prompt: Hi, max_tokens: 60}, returns: {type: integer}, needs: a}
    """)
    sent = [(each.get("max_tokens"), each.get("max_completion_tokens")) for each in model.requests]
    assert (report.status, sent) == ("succeeded", [(50, None), (None, 50), (None, 60)])
    assert all("response_format" in each for each in model.requests)


def test_content_may_be_a_list_of_blocks(project, model):
    completion = completion_of("")
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    completion["choices"][0]["message"]["content"] = [thinking, *({"type": "text", "text": each} for each in "ab")]
    model.script(Raw(completion))
    assert ask(project).output == "ab"


@pytest.mark.parametrize(
    ("body", "kind", "code"),
    [
        ({"error": {"code": 502, "message": "it broke"}}, "transient", 502),
        ({"error": {"code": 402, "message": "it broke"}}, "tool", 402),
        ({"error": "it broke"}, "transient", None),
        (
            {"choices": [{"message": {"content": "Half"}, "error": {"code": 429, "message": "it broke"}}]},
            "transient",
            429,
        ),
    ],
)
def test_an_error_inside_a_200_is_reported_as_it_is(project, model, body, kind, code):
    model.script(Raw(body))
    error = ask(project).error
    assert (error["kind"], error["code"], error["message"].endswith(": it broke")) == (kind, code, True)


@pytest.mark.parametrize(
    ("prompt", "answer", "output"),
    [
        ("Hi", "<think>\nNo?\n</think>\n\nYes.", "Yes."),
        ("Hi", "No?\n</think>\n\nYes.", "Yes."),
        ("Hi", "<think>No? Or", None),
        ("Hi", "Write <think>a</think> first.", "Write <think>a</think> first."),
        ("Repeat: a\n</think>\nb", "a\n</think>\nb", "a\n</think>\nb"),
    ],
)
def test_reasoning_is_left_out_of_the_output(project, model, prompt, answer, output):
    model.script(answer)
    assert ask(project, prompt=prompt).output == output


@pytest.mark.parametrize(
    ("context", "read", "is_cut"),
    [
        ("The parcel was late again. " * 1000, 2050, True),
        ("The parcel was late again. " * 4000, 30, True),
        ("The parcel was late again. " * 1000, 6000, False),
        ("The parcel was late again. " * 4000, 0, False),
        (f"a{' ' * 60}{'-' * 60}\n" * 300, 1200, False),
    ],
    ids=["cut", "cut to nothing", "whole", "not counted", "padded"],
)
def test_a_prompt_that_the_server_cut_short_fails(project, model, context, read, is_cut):
    model.script(Raw(completion_of("Fine.") | {"usage": {"prompt_tokens": read, "completion_tokens": 1}}))
    node = ask(project, context=context, retry=1)
    assert ("cut the prompt short" in str(node.error), node.attempts) == (is_cut, 1)


def test_cached_tokens_count_as_read(project, claude):
    usage = {"input_tokens": 300, "cache_read_input_tokens": 5000, "output_tokens": 1}
    claude.script(Raw(events_of(message_of("Fine.") | {"usage": usage})))
    assert ask(project, context="The parcel was late again. " * 1000).output == "Fine."


def objects_in(schema, level=1):
    """Each subschema, with its level of nesting."""
    yield schema, level
    for branch in schema.get("anyOf", ()):
        yield from objects_in(branch, level)
    for inner in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        yield from objects_in(inner, level + 1)


def check_limits(request):
    """Asserts the limits in the providers' guides to structured output. Returns whether the schema is enforced."""
    openai = request.get("response_format", {}).get("json_schema")
    form = openai or request.get("output_config", {}).get("format")
    if not form or (openai and not openai["strict"]):
        return False
    parts, levels = zip(*objects_in(form["schema"]), strict=True)
    records = [each for each in parts if each.get("type") == "object"]
    optional = sum(len(each["properties"]) - len(each["required"]) for each in records)
    keywords = {"type", "description", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}
    assert form["schema"]["type"] == "object"
    assert all(each.keys() <= keywords and each.keys() & {"type", "anyOf"} for each in parts)
    assert all(each["additionalProperties"] is False for each in records)
    assert all(each.get("enum") != [] and each.get("anyOf") != [] for each in parts)
    if not openai:
        assert optional <= 24
        assert sum("anyOf" in each for each in parts) <= 16
        return True
    names, enums = [name for each in records for name in each["properties"]], [each.get("enum", []) for each in parts]
    assert (optional, len(names) <= 5000, max(levels) <= 10, sum(map(len, enums)) <= 1000) == (0, True, True, True)
    assert sum(len(str(text)) for texts in (names, *enums) for text in texts) <= 120_000
    assert all(len(each) <= 250 or len("".join(map(str, each))) <= 15_000 for each in enums)
    for each in parts:
        firsts = [
            next(iter(branch["properties"].items())) for branch in each.get("anyOf", ()) if "properties" in branch
        ]
        for (key, one), (other_key, other) in combinations(firsts, 2):
            assert key != other_key or not set(one["enum"]) & set(other["enum"])
    return True


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def nested(levels):
    return closed(inner=nested(levels - 1)) if levels else {"type": "string"}


TEXT = {"type": "string"}
# Each `returns`, with the providers that can enforce it.
RETURNS = [
    (closed(n={"type": "integer", "minimum": 1}, mixed={"enum": [1, 2.5, "a", True, None]}), "openai anthropic"),
    ({"anyOf": [closed(kind={"const": "a"}, a=TEXT), closed(kind={"const": "b"})]}, "openai anthropic"),
    ({"anyOf": [closed(name=TEXT, a=TEXT), closed(name=TEXT, b=TEXT)]}, "anthropic"),
    ({"anyOf": [closed(kind={"enum": ["a", "b"]}, a=TEXT), closed(kind={"const": "b"})]}, "anthropic"),
    ({"enum": [f"c{index}" for index in range(1001)]}, "anthropic"),
    ({"enum": [f"c{index:060}" for index in range(251)]}, "anthropic"),
    (closed(**{f"p{index:0200}": TEXT for index in range(600)}), "anthropic"),
    (nested(10), "anthropic"),
    (closed(**{f"p{index}": {"type": ["string", "null"]} for index in range(17)}), "openai"),
    ({"type": "object", "properties": {f"p{index}": TEXT for index in range(25)}}, ""),
]


def test_every_returns_is_sent_within_the_documented_limits(project, each_model):
    nodes = {
        f"n{index}": {"tool": "llm", "args": {"prompt": str(index)}, "returns": returns}
        for index, (returns, _) in enumerate(RETURNS)
    }
    project.run(json.dumps({"nodes": nodes}))
    enforced = {int(request["messages"][-1]["content"]): check_limits(request) for request in each_model.requests}
    assert enforced == {index: each_model.provider in providers for index, (_, providers) in enumerate(RETURNS)}


@pytest.mark.parametrize("tool_count", [2, 40])
def test_the_planners_and_agents_schemas_are_within_the_documented_limits(project, each_model, tool_count):
    params = {"city": {"type": "string", "enum": ["Oslo", "Lima"]}, "days": {"type": "integer", "default": 1}}
    tools = {f"t{index}": {"params": params, "tool": "value", "args": {"value": 1}} for index in range(tool_count)}
    nodes = {name: {"tool": name, "args": {"city": "Oslo"}} for name in tools}
    nodes["clerk"] = {"tool": "agent", "args": {"goal": "Look.", "tools": list(tools)}}
    nodes["broken"] = {"run": "exit 1", "needs": "clerk"}
    each_model.script({"ops": []}, "Done.", {"ops": []})
    project.run(json.dumps({"planner": {"replan": 1}, "tools": tools, "nodes": nodes}), ask="Trim it.")
    can_enforce = each_model.provider == "openai" or tool_count == 2
    assert list(map(check_limits, each_model.requests)) == [can_enforce] * 3
