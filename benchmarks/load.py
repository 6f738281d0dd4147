"""Clients that each send a request as soon as their last one is answered."""

import asyncio
import base64
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import aiohttp
import httpx
import numpy as np

from encoderguard.api.remote_formats import image_request, parse_answer
from encoderguard.arrays import Floats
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
    requests: int
    """How many requests were answered, with each client's first, which is not timed."""
    seconds: float
    """The whole turn's length, from the first request to the last answer."""


def photo_requests(photos: ImageSet) -> list[bytes]:
    """Make a JSON body for `/v1/embeddings` from each photo's file."""
    return file_requests(map(photos.encoded, range(len(photos))))


def file_requests(files: Iterable[bytes]) -> list[bytes]:
    """Make a JSON body for `/v1/embeddings` from each image file."""
    return [json.dumps({"input": base64.b64encode(file).decode()}).encode() for file in files]


def infinity_requests(photos: ImageSet) -> list[bytes]:
    """Make a JSON body that both Infinity and EncoderGuard take from each photo's file."""
    return [image_request("infinity", [photos.encoded(i)], None) for i in range(len(photos))]


def answers_to(target: Target, bodies: Sequence[bytes]) -> Floats:
    """Send N bodies of one image each in order, and return the N×d embeddings."""
    with httpx.Client(headers=target.headers, trust_env=False, timeout=60) as http:
        responses = [http.post(target.url, content=body).raise_for_status() for body in bodies]
    return np.concatenate([parse_answer("encoderguard", each.content, 1) for each in responses])


def measure(target: Target, bodies: Iterator[bytes], *, clients: int, seconds: float) -> Timing:
    """Load a server, timing each client from its first answer, when the queue has filled."""
    started = time.perf_counter()
    stop = started + seconds

    def own_bodies() -> Iterator[bytes]:
        yield from islice(bodies, 2)
        while time.perf_counter() < stop:
            yield next(bodies)

    times = asyncio.run(_send_all(target, [own_bodies() for _ in range(clients)]))
    rate = sum((len(own) - 1) / (own[-1] - own[0]) for own in times)
    waits = [1000 * (end - start) for own in times for start, end in pairwise(own)]
    return Timing(rate, waits, sum(map(len, times)), max(map(max, times)) - started)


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
