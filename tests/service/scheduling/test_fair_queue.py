"""The fair queue, under any interleaving of takers and cancellations."""

import asyncio
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from service.scheduling.fair_queue import FairQueue

STEPS = st.integers(0, 6)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 7), STEPS, st.none() | STEPS)))
def test_no_caller_exceeds_its_allowance_and_cancelling_loses_none_of_it(takers):
    queue, in_use = FairQueue(5), Counter()

    async def pass_steps(count):
        for _ in range(count):
            await asyncio.sleep(0)

    async def use(caller, amount, steps):
        async with queue.take(caller, amount):
            in_use[caller] += min(amount, 5)
            try:
                assert in_use[caller] <= 5
                await pass_steps(steps)
            finally:
                in_use[caller] -= min(amount, 5)

    async def take(caller, amount, steps, cancel_after):
        task = asyncio.create_task(use(caller, amount, steps))
        if cancel_after is not None:
            await pass_steps(cancel_after)
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.result() is None

    async def run():
        async with asyncio.timeout(10):
            await asyncio.gather(*(take(*taker) for taker in takers))
            await asyncio.gather(use("a", 5, 0), use("b", 5, 0))

    asyncio.run(run())
