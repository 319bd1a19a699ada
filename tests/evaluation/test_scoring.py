"""The evaluation's scoring, on a scripted model."""

import pytest
from evaluation.scoring import TASKS, score
from support.model_server import ModelServer


@pytest.fixture
def model(monkeypatch):
    with ModelServer({"ops": []}) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_model_that_changes_nothing_does_only_the_tasks_that_ask_for_that(model):
    done = [name for name, task in TASKS.items() if score(task, "openai:scripted").did_what_was_asked]
    assert done == ["change nothing", *(name for name, task in TASKS.items() if "never" in task)]


@pytest.mark.parametrize(
    ("removed", "marks"), [("chart", (True, True)), ("oslo", (True, False)), ("x", (False, False))]
)
def test_right_wrong_and_invalid_patches_are_told_apart(model, removed, marks):
    model.script({"ops": [{"op": "remove", "id": removed}]})
    assert score(TASKS["remove a command"], "openai:scripted")[:2] == marks
