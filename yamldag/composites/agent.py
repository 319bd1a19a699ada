"""The `agent` tool: a model thinks, a recorded child call acts, and so on until the model answers."""

from collections.abc import Mapping
from typing import Any

from yamldag.calls.frames import NodeRun
from yamldag.calls.outcome import Outcome, loaded, passed_on
from yamldag.calls.past import Past
from yamldag.calls.prepare import Call
from yamldag.calls.results import keep, refine
from yamldag.calls.retries import attempt_until_settled
from yamldag.calls.steps import NEXT_CHILD, Halted, Steps
from yamldag.compiler.describing import describe_tools
from yamldag.compiler.steps import fill_step
from yamldag.composites.node import live
from yamldag.composites.views import combined_failure
from yamldag.core.diagnostics import listing
from yamldag.core.durations import format_duration
from yamldag.core.errors import CallError
from yamldag.core.ids import child_prefix
from yamldag.core.states import GOOD
from yamldag.core.tool import NO_TIMEOUT, Args, Context
from yamldag.core.values import Absent
from yamldag.providers.moves import next_move
from yamldag.secrets import SENSITIVE, clip

THINKING_SECONDS = 300
OBSERVED_CHARACTERS = 6000


def run_agent(call: Call) -> Steps[Outcome]:
    me, scheduler = call.me, call.me.run.scheduler
    overdue = f"{me.id} passed its timeout of {format_duration(call.timeout)}" if call.timeout != NO_TIMEOUT else None
    disarm = scheduler.alarm(call.timeout, lambda: scheduler.halt(me, overdue)) if overdue else None
    try:
        outcome = yield from _Agent(call).work()
    except Halted:
        outcome = passed_on("canceled", me.halted or "")
    finally:
        if disarm:
            disarm()
    if outcome.status == "canceled" and overdue and me.halted == overdue:
        return Outcome("failed", error=me.failure(CallError("timeout", overdue), outcome.in_doubt))
    return outcome


class _Agent:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._me = me = call.me
        self._steps = me.node.steps
        self._tools = describe_tools({name: step.use.callee for name, step in self._steps.items()}, me.run.vault)
        # What the model is told of its earlier turns.
        self._history: list[dict[str, Any]] = []
        self._recorded, already_spent = (me.run.past or Past()).moves.pop(me.id, ([], 0))
        self._left: int = int(call.args["max_steps"]) + already_spent
        self._count = 0

    def work(self) -> Steps[Outcome]:
        me = self._me
        key = {"once": self._call.once} if self._call.once else {}
        me.run.emit("started", me.id, {"attempt": me.attempts, **key})
        while True:
            thought = yield from self._next_move()
            if thought.status != "success" and (thought.error or {"kind": ""})["kind"] != "output":
                return thought
            move = loaded(thought.output) or {}
            problem = thought.error["message"] if thought.error else ""
            if "answer" in move:
                try:
                    return (yield from keep(me, refine(self._call, move["answer"])))
                except CallError as misfit:
                    problem = me.run.vault.mask(misfit.message)
            if self._left <= 0:
                raise CallError("tool", f"out of steps: no answer within max_steps{f'; {problem}' if problem else ''}")
            self._left -= 1
            if problem:
                self._history.append({"tool": None, "args": {}, "status": "failed", "error": problem})
            elif ending := (yield from self._act(move["tool"], move["args"])):
                return ending

    def _next_move(self) -> Steps[Outcome]:
        """A resume never asks the model about the past."""
        if self._count < len(self._recorded):
            return Outcome("success", self._recorded[self._count])
        thinking = Call(self._me, self._call.layers, None)
        thinking.idempotent, thinking.timeout, thinking.stand_in = True, THINKING_SECONDS, self._think
        return (yield from attempt_until_settled(thinking))

    async def _think(self, args: Args, context: Context) -> dict[str, Any]:
        refinement = self._me.node.refinement
        returns = refinement.returns if refinement and not refinement.parse else None
        model, goal = args.get("model"), args["goal"]
        return await next_move(
            context.ask_model, model, goal, self._tools, self._history, returns, self._left, args.get("max_tokens")
        )

    def _act(self, tool: str, args: Mapping[str, Any]) -> Steps[Outcome | None]:
        """Gives the agent's own end, if this step brings it."""
        me, run = self._me, self._me.run
        self._count += 1
        step_id = f"{child_prefix(me.id)}{self._count}"
        if self._count > len(self._recorded):
            run.emit(
                "moved", me.id, {"move": SENSITIVE if me.is_sensitive else run.store.pack({"tool": tool, "args": args})}
            )
        run.emit("planned", me.id, {"part": "steps", "nodes": [[step_id, run.vault.mask(tool), "model", []]]})
        outcome = (run.past.outcomes.pop(step_id, None) if run.past else None) or (
            yield from self._make(step_id, tool, args)
        )
        if me.halted or outcome.in_doubt or (outcome.status == "canceled" and not outcome.refused):
            error = combined_failure([(step_id, outcome)]) if outcome.in_doubt else None
            if outcome.status == "failed" and not me.halted:
                return Outcome("failed", error=error)
            return passed_on("canceled", me.halted or outcome.reason or "", error)
        self._history.append(
            {"tool": tool, "args": clip(args, run.vault), "status": outcome.status, **self._observed(outcome)}
        )
        return None

    def _make(self, step_id: str, tool: str, args: Mapping[str, Any]) -> Steps[Outcome]:
        me = self._me
        try:
            if tool not in self._steps:
                raise CallError("policy", f"{tool} is not among this agent's tools: {listing(self._steps)}")
            node = fill_step(self._steps[tool], args)
        except CallError as refusal:
            me.run.emit("ended", step_id, {"status": "failed", "error": me.failure(refusal)})
            return Outcome("failed", error=me.failure(refusal))
        step = NodeRun(me, me.frame, node, step_id, me.rank, me.tail)
        step.is_step, step.is_secret = True, step.is_secret or me.is_secret
        me.run.scheduler.spawn(step, live(step))
        yield NEXT_CHILD
        return step.result

    def _observed(self, outcome: Outcome) -> dict[str, Any]:
        if outcome.status not in GOOD:
            return {"error": outcome.error["message"] if outcome.error else outcome.reason}
        if outcome.packed == SENSITIVE or isinstance(outcome.output, Absent):
            return {"output": SENSITIVE.shown}
        return {"output": clip(loaded(outcome.output), self._me.run.vault, OBSERVED_CHARACTERS)}
