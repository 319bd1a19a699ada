"""One case, from its settings to its verdict."""

import asyncio
import os
import tempfile
import time
from collections.abc import Callable, Mapping

from yamldag.core.errors import Refused
from yamldag.core.tool import PROVIDER_KEYS
from yamldag.record.events import Event
from yamldag.runtime.session import Session
from yamldag.runtime.setup import Options
from yamldag.secrets.keys import VARIABLE as KEY_VARIABLE
from yamldag.service.runs import EXTENSIONS
from yamldag.testing.judging import failures, observe, run_errors
from yamldag.testing.mocks import Mocks
from yamldag.testing.model import Case, Verdict
from yamldag.testing.reading import scripted_planner
from yamldag.testing.virtual_time import VirtualTimeLoop
from yamldag.workflow.loader import LoadedWorkflow

ROUNDS_IN_NO_TIME = 5000
ROUNDS_IN_ALL = 200_000


def run_case(loaded: LoadedWorkflow, case: Case) -> Verdict:
    began = time.perf_counter()
    # Each case has a state folder of its own, so no `cache` or `once` reaches it from a real run or another case.
    with tempfile.TemporaryDirectory(prefix="yamldag-test-") as home:
        try:
            found, errors = _run_and_judge(loaded, case, home)
        except Refused as refusal:
            found, errors = [f"the run was refused: {refusal}"], []
    return Verdict(case, found, errors if found else [], time.perf_counter() - began)


def _run_and_judge(loaded: LoadedWorkflow, case: Case, home: str) -> tuple[list[str], list[str]]:
    mocks = Mocks(case.mocks)
    endless = _EndlessPolls(lambda reason: session.cancel(reason, force=True))
    secrets = {name: f"dummy-{name}" for name in loaded.requirements.declared_secrets} | dict(case.secrets)
    environ = {**os.environ, **dict.fromkeys(PROVIDER_KEYS), **secrets, **case.env, "YAMLDAG_HOME": home}
    environ[KEY_VARIABLE] = os.urandom(32).hex()
    options = Options(
        inputs=case.inputs,
        listeners=[mocks.listen, endless.listen],
        environ=_without_unset(environ),
        time=case.now,
        ask=case.ask,
        planner=scripted_planner(case.patches),
        stand_in=mocks.stand_in,
        is_test=True,
        secrets=_without_unset(secrets),
        extensions=EXTENSIONS,
    )
    session: Session = Session(loaded, options)
    with asyncio.Runner(loop_factory=lambda: VirtualTimeLoop(mocks.threads_are_busy)) as runner:
        seen = observe(runner.run(session.run()), session.setup, mocks)
    return [*endless.found, *failures(case.expected, seen)], run_errors(seen)


def _without_unset(values: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value is not None}


class _EndlessPolls:
    """Ends a poll that its `for` never will: it has none, or with `every: 0` the virtual clock never moves."""

    def __init__(self, cancel: Callable[[str], None]) -> None:
        self._cancel = cancel
        # For each node, when its latest attempt began, and how many began at that instant.
        self._rounds: dict[str | None, tuple[float, int]] = {}
        self.found: list[str] = []

    def listen(self, event: Event) -> None:
        if event.kind != "started":
            return
        instant, count = self._rounds.get(event.node, (event.time, 0))
        count = count + 1 if instant == event.time else 1
        self._rounds[event.node] = event.time, count
        if count == ROUNDS_IN_NO_TIME:
            self._end(f"{event.node} was called {count:,} times while no time passed", "give its mock an `after`")
        elif event.data.get("attempt") == ROUNDS_IN_ALL:
            self._end(f"{event.node} was called {ROUNDS_IN_ALL:,} times", "give the poll a shorter `for`")

    def _end(self, reason: str, fix: str) -> None:
        self.found.append(f"{reason}\n  mock an answer that ends the poll, or {fix}")
        asyncio.get_running_loop().call_soon(self._cancel, reason)
