"""The `approval` tool. An answer is valid for one call site of one run, with the same unmasked arguments."""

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
from yamldag.runtime.tasks import ApprovalWait, TaskBody
from yamldag.secrets import MASK
from yamldag.secrets.keys import Digest, digest_in
from yamldag.secrets.vault import CREDENTIAL


class ApprovalRequest(NamedTuple):
    """What a person is asked, with secrets masked."""

    node: str
    ticket: str
    message: str
    # All that the answer is bound to, in full: nobody should approve what they can't see.
    about: Any


def await_approval(call: Call) -> TaskBody[Outcome]:
    node_run, clock = call.node_run, call.node_run.run.clock
    question = _question(call)
    node_run.emit(events.WAITING(question))
    request = ApprovalRequest(node_run.id, question["ticket"], question["message"], events.subject_of(question))
    answer = yield ApprovalWait(request, max(0, call.timeout - (clock.now() - question["asked_at"])))
    if answer is None or answer.pop("at") > question.get("deadline", NO_TIMEOUT):
        node_run.add_end_fields({"refusal": {"by": None, "comment": None}})
        raise CallError("timeout", f"nobody answered within {format_duration(call.timeout)}")
    if not answer["approved"]:
        refusal: events.Refusal = {"by": answer["by"], "comment": answer["comment"]}
        node_run.add_end_fields({"refusal": refusal})
        raise CallError("policy", events.describe_refusal(refusal))
    return (yield from keep(node_run, refine(call, answer)))


def _question(call: Call) -> events.Question:
    """Return the question from before a resume if the arguments are the same, and otherwise a new one."""
    node_run, run, site = call.node_run, call.node_run.run, call.node_run.record.site
    about = _about(call)
    digest = _digest(call, about)
    question: events.Question = {
        "message": node_run.vault.mask(call.args["message"]),
        "about": shown(node_run, about),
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
        keyring = call.node_run.run.store.keyring
        return earlier["digest"] in (keyring.stored_forms(digest.plain) if keyring else (digest.plain,))
    # Format 1 kept only what was shown, which proves nothing about a masked value.
    seen = [earlier["message"], earlier["about"]]
    return seen == [now["message"], now["about"]] and MASK not in write_json(seen)


def _about(call: Call) -> dict[str, Any]:
    node_run = call.node_run
    if node_run.is_check:
        target = node_run.scope["target"]
        about = {"call": target["id"], "tool": target["tool"], "args": target["args"]}
        return about | (
            {"env": dict(variables)} if (variables := node_run.guarded and node_run.guarded.layers[0].variables) else {}
        )
    about = {"args": call.layers[0].args} if len(call.layers) > 1 else {}
    return about | ({"item": node_run.scope["item"]} if node_run.index is not None else {})


def _digest(call: Call, about: dict[str, Any]) -> Digest:
    """The digest of what is approved. It leaves out credentials, and the node's name, which an edit may change."""
    node_run = call.node_run
    values = {name: value for name, value in about.items() if name != "call"}
    own = digest_in(node_run.vault, [call.args, values], (CREDENTIAL,))
    if not (target := node_run.guarded):
        return own
    # The arguments that its named tools pass on count too, in case an edit changes those.
    inner = identify(target, arguments_of(target, -1))
    return Digest(own.plain + inner.plain, own.is_sensitive or inner.is_sensitive)
