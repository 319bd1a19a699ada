import asyncio
from collections import Counter

import pytest

import yamldag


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
def run(project, probe):
    """Runs a workflow that may use the tool `step`."""
    return lambda workflow, **options: project.run(workflow, tools=[probe.tool()], **options)
