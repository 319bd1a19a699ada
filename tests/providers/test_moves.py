"""The forms in which an agent's move is accepted."""

import pytest
from support.model_server import ToolCall

AGENT = """
tools:
  double:
    params: {n: {type: integer}, label: {type: string, default: none}}
    tool: value
    args:
      value: $<params.label> $<params.n * 2>
nodes:
  clerk: {tool: agent, args: {goal: Double four., tools: [double], max_steps: 1}}
"""


@pytest.mark.parametrize(
    "call",
    [
        {"move": {"tool": "double", "args": {"n": "4", "label": "1"}}},
        {"tool": "double", "args": {"n": 4, "label": "1"}},
        'I will call it.\n```json\n{"tool": "double", "args": {"n": 4, "label": "1"}}\n```',
        ToolCall("double", {"n": 4, "label": "1"}),
    ],
)
def test_a_call_is_made_and_its_result_goes_back_as_data(project, each_model, call):
    each_model.script(call, "Eight.")
    assert project.run(AGENT).nodes["clerk/1"].output == "1 8"
    assert '<data name="result">\n{"status": "success", "output": "1 8"}\n</data>' in each_model.prompts[1]
    assert "No tool calls are left" in each_model.prompts[1]


@pytest.mark.parametrize(
    "reply",
    [
        'I will double it. {"move": {"tool": "double", "args": {"n": "4"}}}',
        'First {"tool": "double", "args": {"n": 4}}, then I answer.',
        "Calling {'tool': 'double', 'args': {'n': 4}}",
        'The input is\n```json\n4\n```\nso: {"move": {"tool": "double", "args": {"n": "4"}}}',
        '<tool_call>{"name": "double", "arguments": {"n": 4}}</tool_call>',
        'Done: {"answer": "8"}',
        '"{\\"move\\": {\\"tool\\": \\"double\\"}}"',
    ],
)
def test_text_around_a_move_is_no_answer_and_the_model_is_told(project, model, reply):
    model.script(reply, {"move": {"answer": "Eight."}})
    report = project.run(AGENT)
    assert (report.nodes["clerk"].output, list(report.nodes)) == ("Eight.", ["clerk"])
    assert "reply with the JSON object alone" in model.prompts[1]


@pytest.mark.parametrize("answer", [{"move": {"answer": "8"}}, {"answer": 8}, "8"])
def test_an_answer_is_text(project, model, answer):
    model.script(answer)
    assert project.run(AGENT).nodes["clerk"].output == "8"


@pytest.mark.parametrize("reply", ['{"tool": "dou', {"thought": "hm"}, {"tool": 1}, {"tool": "double", "args": [4]}])
def test_anything_else_is_no_move(project, model, reply):
    model.script(reply)
    assert "neither a tool call nor an answer" in project.run(AGENT).nodes["clerk"].error["message"]
