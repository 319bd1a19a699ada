"""The `approval` tool. An answer is bound to its run, node, item and arguments."""

import os
from typing import Any, NamedTuple

from yamldag.calls.fingerprints import digest_of, site_of
from yamldag.calls.outcome import Outcome
from yamldag.calls.past import Question
from yamldag.calls.prepare import Call
from yamldag.calls.results import keep, refine, seal
from yamldag.calls.steps import Park, Steps
from yamldag.core.durations import format_duration
from yamldag.core.errors import CallError


class Request(NamedTuple):
    """What a person is asked, with secrets masked."""

    node: str
    ticket: str
    message: str
    # All that the answer is bound to, in full: nobody should approve what they can't see.
    about: Any


def await_approval(call: Call) -> Steps[Outcome]:
    me, run = call.me, call.me.run
    about = _subject(call)
    digest = digest_of([site_of(me), call.args, about], run.vault.mask)
    question = run.past.questions.pop(me.id, None) if run.past else None
    if question is None or question.digest != digest:
        question = Question(os.urandom(8).hex(), digest, run.clock.now())
    request = Request(me.id, question.ticket, run.vault.mask(call.args["message"]), seal(run, about).shown)
    run.emit("waiting", me.id, {"message": request.message, "about": request.about, **question._asdict()})
    answer = yield Park(request, max(0, call.timeout - (run.clock.now() - question.asked_at)))
    if answer is None or answer.pop("at") - run.clock.started.timestamp() > question.asked_at + call.timeout:
        raise CallError("timeout", f"nobody answered within {format_duration(call.timeout)}")
    if not answer["approved"]:
        raise CallError(
            "policy", f"rejected by {answer['by']}" + (f": {answer['comment']}" if answer["comment"] else "")
        )
    return (yield from keep(me, refine(call, answer)))


def _subject(call: Call) -> dict[str, Any]:
    me = call.me
    if me.is_check:
        target = me.scope["target"]
        return {"call": target["id"], "tool": target["tool"], "args": target["args"]}
    about = {"args": call.layers[0].args} if len(call.layers) > 1 else {}
    return about | ({"item": me.scope["item"]} if me.index is not None else {})
