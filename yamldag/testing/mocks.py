"""Stands between a run and its tools: answers for the mocked ones, bars the others, and notes every attempt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import anyio

from yamldag.core.errors import CallError
from yamldag.core.json_text import write_json
from yamldag.core.tool import Args, Context, ToolFunction
from yamldag.record.events import Event
from yamldag.runtime.call.prepare import Call
from yamldag.testing.model import Answer
from yamldag.testing.reading import ids_for

OUTPUT_SKETCHES = {
    "http": "{status: 200, headers: {}, body: ...}",
    "approval": "{approved: true, by: tester, comment: null}",
}


class Mocks:
    def __init__(self, answers: Mapping[str, Sequence[Answer]]) -> None:
        self._answers = answers
        self._turns: Counter[str] = Counter()
        # The latest call of each node, whether or not it was then made.
        self.prepared: dict[str, Call] = {}
        # One entry an attempt, in the order of their starts.
        self.made: list[Call] = []
        # What to tell the author about the calls that were barred: one line for all the items of a loop.
        self.barred: dict[str, str] = {}
        # The same for approvals. They wait, as in a real run, which a case may well expect.
        self.unanswered: dict[str, str] = {}

    def stand_in(self, call: Call) -> ToolFunction | None:
        self.prepared[call.node_run.id] = call
        keys = [*ids_for(call.node_run.id), *(layer.tool_call.callee.tool.name for layer in call.layers)]
        if key := next(filter(self._answers.__contains__, keys), None):
            return partial(self._answer, key, call)
        if call.tool.role == "approval":
            _note_missing_mock(self.unanswered, call, "waits for a person")
            return None
        contained = call.tool.contained
        return None if (contained(call.args) if callable(contained) else contained) else partial(self._bar, call)

    def listen(self, event: Event) -> None:
        if event.kind in ("started", "waiting") and event.node in self.prepared:
            self.made.append(self.prepared[event.node])

    def threads_are_busy(self) -> bool:
        any_call = next(iter(self.prepared.values()), None)
        return bool(any_call and any_call.node_run.run.services.threads.busy)

    def arguments_for(self, key: str) -> list[Args]:
        """The arguments of each attempt that a tool's name or a node's id covers."""
        return [args for call in self.made if (args := _arguments(call, key)) is not None]

    async def _answer(self, key: str, call: Call, args: Args, context: Context) -> Any:
        answers = self._answers[key]
        answer = answers[min(self._turns[key], len(answers) - 1)]
        self._turns[key] += 1
        if answer.after:
            await anyio.sleep(answer.after)
        if answer.error:
            raise _error(answer.error, call)
        return answer.output

    async def _bar(self, call: Call, args: Args, context: Context) -> Any:
        _note_missing_mock(self.barred, call, "would leave the process or write a file")
        # No retry, poll or fallback gets round this kind.
        raise CallError("policy", "the call has no mock, so it was not made")


def _note_missing_mock(notes: dict[str, str], call: Call, why: str) -> None:
    key, tool = ids_for(call.node_run.id)[-1], call.layers[0].tool_call.callee.tool.name
    mock = f"{write_json(key)}: {{output: {OUTPUT_SKETCHES.get(tool, '...')}}}"
    notes.setdefault(key, f"{call.node_run.id} has no mock, and {tool} {why}\n  add under mocks: {mock}")


def _arguments(call: Call, key: str) -> Args | None:
    of_tool = next((layer.args for layer in call.layers if layer.tool_call.callee.tool.name == key), None)
    return call.layers[0].args if of_tool is None and key in ids_for(call.node_run.id) else of_tool


def _error(written: Mapping[str, Any], call: Call) -> CallError:
    kind = written["kind"]
    # From Python code this kind is an exception, which `retry` covers.
    is_exception = kind == "tool" and call.tool.foreign
    return CallError(
        kind,
        written.get("message", f"a mocked {kind} error"),
        code=written.get("code"),
        maybe_done=written.get("in_doubt"),
        retryable=is_exception or None,
    )
