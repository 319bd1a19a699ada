import math
import random

import pytest

from yamldag.runtime.slots import Slots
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
            ticket = slots.pop_next(now)
            assert ticket == min(open_now, key=lambda each: (-queued[each][1], each), default=None)
            if ticket is None:
                assert not free or now < slots.next_opening() <= min(opens[queued[each][0]] for each in free)
                break
            pool, _ = queued.pop(ticket)
            if chance.random() < 0.8:
                slots.take(pool, now)
                running.append(pool)
                opens[pool] = now + pool.interval if pool else now
