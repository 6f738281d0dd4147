"""Clients that each send a request as soon as their last one is answered."""

import asyncio
import base64
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import aiohttp

from encoderguard.images.image_set import ImageSet

CLIENTS = 16


@dataclass(frozen=True)
class Target:
    """The address and headers of the requests to send."""

    url: str
    headers: dict[str, str]


@dataclass(frozen=True)
class Timing:
    """The throughput of one turn, and the wait for each of its answers."""

    requests_per_second: float
    latencies_ms: list[float]


def photo_requests(photos: ImageSet) -> list[bytes]:
    """Make a JSON body for `/v1/embeddings` from each photo's file."""
    texts = (base64.b64encode(photos.encoded(index)).decode() for index in range(len(photos)))
    return [json.dumps({"input": text}).encode() for text in texts]


def measure(target: Target, bodies: Iterator[bytes], *, clients: int, seconds: float) -> Timing:
    """Load a server, timing each client from its first answer, when the queue has filled."""
    stop = time.perf_counter() + seconds

    def own_bodies() -> Iterator[bytes]:
        yield from islice(bodies, 2)
        while time.perf_counter() < stop:
            yield next(bodies)

    times = asyncio.run(_send_all(target, [own_bodies() for _ in range(clients)]))
    rate = sum((len(own) - 1) / (own[-1] - own[0]) for own in times)
    return Timing(rate, [1000 * (end - start) for own in times for start, end in pairwise(own)])


def send(target: Target, bodies: Sequence[bytes], *, clients: int) -> None:
    """Send every body once, shared among the clients."""
    asyncio.run(_send_all(target, [iter(bodies)] * clients))


async def _send_all(target: Target, clients: list[Iterator[bytes]]) -> list[list[float]]:
    """Run the clients at once, and return the times of each one's answers."""

    async def client(bodies: Iterator[bytes]) -> list[float]:
        times = []
        for body in bodies:
            async with session.post(target.url, data=body) as response:
                await response.read()
            times.append(time.perf_counter())
        return times

    async with aiohttp.ClientSession(headers=target.headers, raise_for_status=True) as session:
        return await asyncio.gather(*map(client, clients))
