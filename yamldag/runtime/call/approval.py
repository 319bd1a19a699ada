"""The `approval` tool. An answer holds for one site of one run, and for the real values of the arguments."""

import os
from typing import Any, NamedTuple

from yamldag.core.errors import CallError
from yamldag.core.json_text import write_json
from yamldag.core.time import format_duration
from yamldag.core.tool import NO_TIMEOUT
from yamldag.record import events
from yamldag.runtime.call.identity import arguments_of, identify, stored
from yamldag.runtime.call.prepare import Call
from yamldag.runtime.call.results import keep, refine, shown
from yamldag.runtime.outcome import Outcome
from yamldag.runtime.tasks import Park, Steps
from yamldag.secrets import MASK
from yamldag.secrets.keys import Digest, digest_in
from yamldag.secrets.vault import CREDENTIAL


class Request(NamedTuple):
    """What a person is asked, with secrets masked."""

    node: str
    ticket: str
    message: str
    # All that the answer is bound to, in full: nobody should approve what they can't see.
    about: Any


def await_approval(call: Call) -> Steps[Outcome]:
    me, clock = call.me, call.me.run.clock
    question = _question(call)
    me.emit(events.WAITING(question))
    request = Request(me.id, question["ticket"], question["message"], events.subject_of(question))
    answer = yield Park(request, max(0, call.timeout - (clock.now() - question["asked_at"])))
    if answer is None or answer.pop("at") > question.get("deadline", NO_TIMEOUT):
        me.end_facts = {"refusal": {"by": None, "comment": None}}
        raise CallError("timeout", f"nobody answered within {format_duration(call.timeout)}")
    if not answer["approved"]:
        refusal: events.Refusal = {"by": answer["by"], "comment": answer["comment"]}
        me.end_facts = {"refusal": refusal}
        raise CallError("policy", events.describe_refusal(refusal))
    return (yield from keep(me, refine(call, answer)))


def _question(call: Call) -> events.Question:
    """The one that was asked before a resume, if the arguments are the same; otherwise a new one."""
    me, run, site = call.me, call.me.run, call.me.record.site
    about = _about(call)
    digest = _digest(call, about)
    question: events.Question = {
        "message": me.vault.mask(call.args["message"]),
        "about": shown(me, about),
        "ticket": os.urandom(8).hex(),
        "digest": stored(call, digest),
        "asked_at": run.clock.now(),
    }
    if (earlier := run.replay.take_question(site)) and _is_same(earlier, question, digest, call):
        question["ticket"], question["asked_at"] = earlier["ticket"], earlier["asked_at"]
    if call.timeout != NO_TIMEOUT:
        question["deadline"] = run.clock.started.timestamp() + question["asked_at"] + call.timeout
    if site in run.record.refusals:
        question["earlier"] = run.record.refusals[site]
    return question


def _is_same(earlier: events.Question, now: events.Question, digest: Digest, call: Call) -> bool:
    if earlier["digest"] is not None:
        keyring = call.me.run.store.keyring
        return earlier["digest"] in (keyring.stored_forms(digest.plain) if keyring else (digest.plain,))
    # Format 1 kept only what was shown, which proves nothing about a masked value.
    seen = [earlier["message"], earlier["about"]]
    return seen == [now["message"], now["about"]] and MASK not in write_json(seen)


def _about(call: Call) -> dict[str, Any]:
    me = call.me
    if me.is_check:
        target = me.scope["target"]
        about = {"call": target["id"], "tool": target["tool"], "args": target["args"]}
        return about | (
            {"env": dict(variables)} if (variables := me.guarded and me.guarded.layers[0].variables) else {}
        )
    about = {"args": call.layers[0].args} if len(call.layers) > 1 else {}
    return about | ({"item": me.scope["item"]} if me.index is not None else {})


def _digest(call: Call, about: dict[str, Any]) -> Digest:
    """A credential's value is no part of it, nor is the node's name, which an edit may change."""
    me = call.me
    values = {name: value for name, value in about.items() if name != "call"}
    own = digest_in(me.vault, [call.args, values], (CREDENTIAL,))
    if not (target := me.guarded):
        return own
    # What the call's named tools make of its arguments counts too, in case an edit changes those.
    inner = identify(target, arguments_of(target, -1))
    return Digest(own.plain + inner.plain, own.is_sensitive or inner.is_sensitive)
