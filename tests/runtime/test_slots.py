import math
import random

import pytest

from yamldag.runtime.slots import LEASED_RANK, Slots
from yamldag.workflow.model import Pool

POOLS = [None, Pool("one", 1), Pool("two", 2), Pool("slow", interval=3), Pool("both", 1, 2)]


@pytest.mark.parametrize("seed", range(40))
def test_the_best_request_that_could_start_is_granted(seed):
    chance, slots, now = random.Random(seed), Slots(4), 0
    queued, running, opens = {}, [], dict.fromkeys(POOLS, -math.inf)
    for number in range(300):
        queued[number] = chance.choice(POOLS), chance.randrange(4)
        slots.request(number, *queued[number], number)
        if chance.random() < 0.1:
            slots.withdraw(dropped := chance.choice(list(queued)))
            del queued[dropped]
        if running and chance.random() < 0.6:
            slots.release(running.pop(chance.randrange(len(running))))
        now += chance.randrange(2)
        while True:
            free = [each for each, (pool, _) in queued.items() if not pool or running.count(pool) < pool.concurrency]
            free = free if len(running) < 4 else []
            open_now = [each for each in free if opens[queued[each][0]] <= now]
            granted = slots.pop_next(now)
            assert granted == min(open_now, key=lambda each: (-queued[each][1], each), default=None)
            if granted is None:
                assert not free or now < slots.next_opening() <= min(opens[queued[each][0]] for each in free)
                break
            pool, _ = queued.pop(granted)
            if chance.random() < 0.8:
                slots.take(pool, now)
                running.append(pool)
                opens[pool] = now + pool.interval if pool else now


@pytest.mark.parametrize(("start", "next_start"), [(10.5, 20), (13, 23)])
def test_a_slightly_late_start_does_not_delay_the_next(start, next_start):
    slots, pool = Slots(4), Pool("slow", interval=10)
    for number, now in enumerate([0, start]):
        slots.request(number, pool, 0, number)
        assert slots.pop_next(now) == number
        slots.take(pool, now)
    slots.request(2, pool, 0, 2)
    assert (slots.pop_next(start), slots.next_opening()) == (None, next_start)


def test_a_leased_unit_serves_only_requests_under_the_lease():
    slots, pool = Slots(4), Pool("one", 1)
    slots.request("holder", pool, 0, 0)
    assert slots.pop_next(0) == "holder"
    slots.take_lease(pool)
    slots.request("other", pool, 9, 1)
    slots.request("check", pool, LEASED_RANK, 2)
    assert slots.pop_next(0) == "check"
    slots.take(pool, 0, under_lease=True)
    slots.release(pool, under_lease=True)
    assert slots.pop_next(0) is None
    slots.release_lease(pool)
    assert slots.pop_next(0) == "other"
