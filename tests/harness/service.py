"""The service on a real port inside the test's process, with an encoder that a test can hold up."""

import asyncio
import base64
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace

import httpx
import numpy as np

from encoderguard.api.listener import Listener
from service.app import create_app
from service.engines.engine import Engine
from service.factory import assemble_service
from service.lifecycle import Service
from service.model_assembly import LocalModel
from service.offer import Offer
from service.settings import Settings
from tests.harness.processes import wait_until
from tests.harness.samples import encode


def as_base64(image, kind="PNG", **options):
    """Return an image as the base64 of a file of that kind."""
    return base64.b64encode(encode(image, kind, **options)).decode()


def metric(url, name):
    """Return the value of a service's metric `encoderguard_NAME`."""
    lines = httpx.get(f"{url}/metrics", timeout=60).text.splitlines()
    return next(float(x.split()[1]) for x in lines if x.startswith(f"encoderguard_{name} "))


def used(http):
    """Return the number of images that a customer has been charged for."""
    return http.get("/v1/usage").json()["used"]


def embeddings_of(response):
    """Return the N×d embeddings of a successful response in OpenAI's format."""
    assert response.status_code == 200, response.text
    return np.array([item["embedding"] for item in response.json()["data"]])


def error_of(response, status):
    """Check that a response is a well-formed error with this status, and return its fields."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


class HeldNetwork:
    """A network that runs only while `gate` is set, and remembers the batches that it was given."""

    def __init__(self, network):
        self._network, self.batches, self.gate = network, [], threading.Event()
        self.gate.set()

    def __call__(self, pixels):
        self.batches.append(pixels)
        assert self.gate.wait(60)
        return self._network(pixels)


@dataclass
class RunningService:
    """A service that is running in a thread, with the parts that a test can reach into."""

    url: str
    ledger: object
    network: HeldNetwork
    service: Service
    loop: object

    def customer(self, name, budget=None, rate_limit=None):
        """Open an account, and return an HTTP client that has its key."""
        headers = {"Authorization": f"Bearer {self.ledger.create(name, budget, rate_limit)}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60)

    def wait_for_queue(self, images):
        """Wait until open requests hold exactly this many images."""
        read = self.service.metrics.registry.get_sample_value
        wait_until(lambda: read("encoderguard_queued_images") == images)

    def wait_for_jobs(self, count):
        """Wait until at least this many parts of requests are queued for the engine."""
        queues = self.service.models[0].pipelines[0]._batcher._queues_by_slot
        wait_until(lambda: sum(map(len, list(queues.values()))) >= count)


@contextmanager
def service_in_thread(
    encoder,
    ledger,
    engine=None,
    *,
    network=None,
    batch_size=4,
    classifier=None,
    **options,
):
    """Serve an encoder on a free loopback port. Other keywords are `Offer`'s or `Settings`'."""
    engine = engine or Engine(
        encoder.spec.preprocessing.prepare,
        network or encoder.embed_prepared,
        "torch",
        "fp32",
        "cpu",
        batch_size,
        1,
    )
    held = HeldNetwork(engine.network)
    model = LocalModel(
        encoder, lambda _: replace(engine, network=held, all_core_network=None), classifier
    )
    offer = Offer(**{f.name: options.pop(f.name) for f in fields(Offer) if f.name in options})
    with models_in_thread([(model, offer)], ledger, **options) as running:
        try:
            yield replace(running, network=held)
        finally:
            held.gate.set()


def local(encoder, classifier=None):
    """Return an encoder as a model that `models_in_thread` can serve."""

    def engine_for(each):
        prepare = each.spec.preprocessing.prepare
        return Engine(prepare, each.embed_prepared, "torch", "fp32", "cpu", 4, 1)

    return LocalModel(encoder, engine_for, classifier)


@contextmanager
def models_in_thread(offered, ledger, **settings):
    """Serve pairs of a loaded model and its offer on a free loopback port."""
    service = assemble_service(offered, ledger, Settings(**settings))
    app, listener, loop = create_app(service), Listener("127.0.0.1", 0), Future()

    async def noting_the_start(scope, receive, send):
        async def noting(message):
            await send(message)
            if message["type"] == "lifespan.startup.complete":
                loop.set_result(asyncio.get_running_loop())

        await app(scope, receive, noting)

    with listener.serving_in_thread(noting_the_start):
        yield RunningService(listener.url, ledger, None, service, loop.result(60))


@contextmanager
def raw_request(http, head, body=b""):
    """Yield a connection on which a POST has been begun, for what httpx would not send."""
    with socket.create_connection((http.base_url.host, http.base_url.port), 30) as connection:
        lines = ["POST /v1/embeddings HTTP/1.1", "Host: service"]
        fields = {"Authorization": http.headers["Authorization"], **head}
        lines += [f"{name}: {value}" for name, value in fields.items()]
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        yield connection


def status_from(connection):
    """Return the status of the response that arrives on a raw connection."""
    return int(connection.recv(4096).split()[1])
