import asyncio
import random
import time

import pytest

from yamldag.testing.virtual_time import VirtualTimeLoop


def run(coroutine):
    with asyncio.Runner(loop_factory=lambda: VirtualTimeLoop(lambda: False)) as runner:
        return runner.run(coroutine)


@pytest.mark.parametrize("seed", range(5))
def test_timers_fire_in_order_at_their_own_time(seed):
    chance = random.Random(seed)
    delays = [10 ** chance.uniform(-3, 11) for _ in range(100)]
    rung = []

    async def wait(delay):
        await asyncio.sleep(delay)
        rung.append(asyncio.get_running_loop().time())
        await asyncio.sleep(1e-12)

    async def wait_for_all():
        await asyncio.gather(*map(wait, delays))

    run(wait_for_all())
    assert rung == pytest.approx(sorted(delays))


def test_the_clock_stands_still_for_a_thread():
    async def work():
        await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.02), 0.001)
        return asyncio.get_running_loop().time()

    assert run(work()) == 0


def test_sleeps_keep_their_order(account):
    workflow = """
        nodes:
          long: {tool: sleep, args: {for: 2d}}
          short: {tool: sleep, args: {for: 1d}}
          second: {needs: long, tool: value, args: {value: 2}}
          first: {needs: short, tool: value, args: {value: 1}}
    """
    assert account(workflow, "expect: {calls: {value: [{value: 1}, {value: 2}]}}") == ""


@pytest.mark.parametrize(
    ("top", "node", "mock", "calls"),
    [
        ("", "timeout: 1h, retry: {times: 2, delay: 1m}", "{output: 1, after: 61m}", 3),
        ("", "poll: {every: 1h, for: 150m}", "{error: exit}", 3),
        ("timeout: 150m\npools: {p: {rate: 1/h}}", "pool: p, foreach: [1, 2, 3, 4, 5]", "{output: 1}", 3),
    ],
)
def test_timeouts_retries_polls_and_rates_follow_the_clock(account, top, node, mock, calls):
    workflow = f"{top}\nnodes: {{a: {{run: touch ran, idempotent: true, {node}}}}}"
    assert account(workflow, f"mocks: {{a: {mock}}}\nexpect: {{status: failed, calls: {{a: {[{}] * calls}}}}}") == ""


def test_a_poll_in_which_no_time_passes_is_ended(account, monkeypatch):
    monkeypatch.setattr("yamldag.testing.running.MAX_ATTEMPTS_AT_ONE_INSTANT", 1000)
    workflow = "nodes: {a: {run: touch ran, idempotent: true, poll: {every: 0s}}}"
    assert "a was called 1,000 times while no time passed" in account(workflow, "mocks: {a: {error: exit}}")


@pytest.mark.parametrize(
    ("now", "moment"),
    [("2027-01-04T23:30:00Z", "2027-01-04T23:30:00+00:00"), ("2027-01-04 00:30+13:00", "2027-01-04T00:30:00+13:00")],
)
def test_now_sets_the_time_and_the_date(account, now, moment):
    case = f"now: {now}\nexpect: {{that: [run.time == '{moment}', run.date == '2027-01-04']}}"
    assert account("nodes: {a: {tool: sleep, args: {for: 1}}}", case) == ""
