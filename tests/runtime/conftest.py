import asyncio
from collections import Counter

import pytest

import yamldag
from yamldag.runtime.workers import Threads
from yamldag.testing.virtual_time import VirtualTimeLoop


class Probe:
    """The tool `step`, which records its calls and waits for other calls in place of a clock."""

    def __init__(self):
        self.started, self.ended = [], []
        self.in_flight = self.peak = 0
        self._tries = Counter()

    async def _until(self, condition):
        async with asyncio.timeout(10):
            while not condition():
                await asyncio.sleep(0.001)

    def tool(self):
        @yamldag.tool(name="step")
        async def step(
            name: str, after: str = "", beside: str = "", fail: bool = False, hang: bool = False, flaky: int = 0
        ) -> str:
            """Ends once `after` has ended and `beside` has started. Its first `flaky` calls fail for a moment."""
            self.started.append(name)
            self._tries[name] += 1
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
            try:
                await asyncio.sleep(60 if hang else 0.002)
                await self._until(lambda: after in ("", *self.ended) and beside in ("", *self.started))
                if self._tries[name] <= flaky:
                    raise yamldag.TransientError("not now")
                if fail:
                    raise ValueError(f"{name} broke")
                return name
            finally:
                self.in_flight -= 1
                self.ended.append(name)

        return step


@pytest.fixture
def probe():
    return Probe()


@pytest.fixture
def on_virtual_time(monkeypatch):
    """Runs a coroutine on the virtual clock, which waits for threads but not for processes or sockets."""
    pools = set()

    def recording(self, *args, real=Threads.run):
        pools.add(self)
        return real(self, *args)

    def run(coroutine):
        with asyncio.Runner(loop_factory=lambda: VirtualTimeLoop(lambda: any(pool.busy for pool in pools))) as runner:
            return runner.run(coroutine)

    monkeypatch.setattr(Threads, "run", recording)
    return run


@pytest.fixture
def run(project, probe, on_virtual_time):
    """Runs a workflow that may use the tool `step`, on the virtual clock."""

    def run(workflow, tools=(), **options):
        return on_virtual_time(project.load(workflow, tools=[probe.tool(), *tools]).arun(**options))

    return run


@pytest.fixture
def real_run(project, probe):
    """The same on the real clock, for workflows with commands or HTTP calls."""
    return lambda workflow, **options: project.run(workflow, tools=[probe.tool()], **options)
