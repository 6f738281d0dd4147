"""Clients that each send a request as soon as their last one is answered."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import aiohttp


@dataclass(frozen=True)
class Target:
    url: str
    headers: dict[str, str]


@dataclass(frozen=True)
class Timing:
    requests_per_second: float
    latencies_ms: list[float]


def measure(target: Target, bodies: Iterator[bytes], *, clients: int, seconds: float) -> Timing:
    """Each client is timed from its first answer on, when the server's queue has filled."""
    stop = time.perf_counter() + seconds

    def own_bodies() -> Iterator[bytes]:
        yield from islice(bodies, 2)
        while time.perf_counter() < stop:
            yield next(bodies)

    times = asyncio.run(_send_all(target, [own_bodies() for _ in range(clients)]))
    rate = sum((len(own) - 1) / (own[-1] - own[0]) for own in times)
    return Timing(rate, [1000 * (end - start) for own in times for start, end in pairwise(own)])


def send(target: Target, bodies: Sequence[bytes], *, clients: int) -> None:
    asyncio.run(_send_all(target, [iter(bodies)] * clients))


async def _send_all(target: Target, clients: list[Iterator[bytes]]) -> list[list[float]]:
    """The times of each client's answers."""

    async def client(bodies: Iterator[bytes]) -> list[float]:
        times = []
        for body in bodies:
            async with session.post(target.url, data=body) as response:
                await response.read()
            times.append(time.perf_counter())
        return times

    async with aiohttp.ClientSession(headers=target.headers, raise_for_status=True) as session:
        return await asyncio.gather(*map(client, clients))
