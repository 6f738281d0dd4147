"""A party at a running arbitrator, and a competitor's API for it to query."""

import base64
import json
import re
import shutil
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np

from arbitrator.client import ArbitratorClient
from arbitrator.storage.registry import Registry
from encoderguard import load_encoder, load_images
from encoderguard.images.decoder import decode_image
from tests.harness.processes import wait_until

QUICK = ["--views", 4, "--reference-count", 1, "--reference-epochs", 1]
TRICKLING_HEADER = b"HTTP/1.1 200 OK\r\nX-Endless: "
TRICKLING_BODY = b"HTTP/1.1 200 OK\r\n\r\n"
FIXTURES = Path(__file__).parents[1] / "fixtures"


class Party:
    def __init__(self, url, key):
        self.key, self.options = key, ["--url", url, "--key", key]
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120
        )
        self.client = ArbitratorClient(url, key)

    @classmethod
    def new(cls, arbitrator, name):
        registry = Registry(arbitrator.state)
        party = cls(arbitrator.url, registry.create_party(name))
        party.records = partial(registry.records, name)
        return party

    def register_quickly(self, bundle):
        """Register 40 probes without a fingerprint, which makes the cheapest claims."""
        probes = load_images("sample[:40]")
        return self.client.register(load_encoder(bundle), None, 0.01, probes=probes)

    def counted_suspects(self):
        with self.records() as records:
            return records.count_tries().suspects

    def history(self, job_id):
        with self.records() as records:
            return records.find_history(job_id)

    def upload(self, route, folder):
        archive = Path(shutil.make_archive(f"{folder}-upload", "zip", folder))
        return self.http.post(route, content=archive.read_bytes())

    def submit(self, registration, suspect, **more):
        response = self.http.post(
            "/v1/claims", json={"registration": registration, "suspect": suspect, **more}
        )
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def claim(self, claim_id):
        return self.http.get(f"/v1/claims/{claim_id}").json()

    def finished(self, claim_id):
        wait_until(lambda: self.claim(claim_id)["status"] in ("done", "failed"))
        return self.claim(claim_id)


def released_state(folder):
    """A state folder with registry layout 0001, in which `owner` has one finished claim."""
    shutil.copytree(FIXTURES / "arbitrator-0001", folder)
    with closing(sqlite3.connect(folder / "registry.sqlite")) as database:
        database.executescript((folder / "registry.sql").read_text())
    return folder


def files_holding(text, folder):
    return [
        path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()
    ]


class Competitor(ThreadingHTTPServer):
    """Infinity's API at /embeddings, Jina's at /v1/embeddings, and Cohere's at /v2/embed.

    Answers have length one. A request may hold `max_images`, and `credit` pays for that many more
    images. A text is embedded as `image_of_text` is.
    """

    def __init__(self, encoder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.encoder, self.host = encoder, f"127.0.0.1:{self.server_port}"
        self.url, self.gate = f"http://{self.host}", threading.Event()
        self.reset()

    def reset(self):
        """Forget all requests. `fault` maps a request's number to a status, headers and a body.

        It may also give bytes: the start of a response that then trickles on without end.
        """
        self.requests, self.images, self.fault = [], [], lambda number: None
        self.bodies, self.hang_ups = [], 0
        self.max_images, self.credit, self.model = 20, float("inf"), "clip"
        self.gate.set()

    def handle_error(self, *_):
        """Ignore broken connections, since tests kill their clients."""

    def answer(self, path, body):
        if (inputs := _inputs_of(path, body)) is None:
            return 404, {}, b'{"detail": "Not Found"}'
        if len(inputs) > self.max_images:
            return _TOO_MANY.get(path, 422), {}, b'{"detail": "Too many inputs"}'
        if len(inputs) > self.credit:
            return _NO_CREDIT if path == "/v1/embeddings" else (402, {}, b'{"message": "Pay"}')
        images = [
            image_of_text(item["text"])
            if "text" in item
            else decode_image(base64.b64decode(item["image"]), "input")
            for item in inputs
        ]
        self.images += images
        self.credit -= len(images)
        rows = self.encoder.embed(images)
        rows /= (rows**2).sum(axis=1, keepdims=True) ** 0.5
        vectors = rows.tolist()
        if path == "/v2/embed":
            return 200, {}, json.dumps({"id": "1", "embeddings": {"float": vectors}}).encode()
        if body.get("encoding_format") == "base64":
            vectors = [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in rows]
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return 200, {}, json.dumps({"model": self.model, "data": data[::-1]}).encode()


_TOO_MANY = {"/v1/embeddings": 413, "/v2/embed": 400}
_NO_CREDIT = 403, {}, b'{"detail": "Insufficient balance", "code": "AUTHZ_INSUFFICIENT_BALANCE"}'


def image_of_text(text):
    return np.random.default_rng(list(text.encode())).integers(0, 256, (28, 28, 3), np.uint8)


def _inputs_of(path, body):
    """Return a request's inputs in Jina's form, or None if it is not in its path's format."""
    if path in ("/embeddings", "/vectorize") and "modality" in body:
        kind, items = body["modality"], body["input"]
    elif path == "/v1/embeddings" and body.get("model"):
        return body["input"]
    elif path == "/v2/embed" and body.get("model") and body.get("embedding_types") == ["float"]:
        kind = "image" if body["input_type"] == "image" else "text"
        items = body[f"{kind}s"]
    else:
        return None
    if kind == "text":
        return [{"text": text} for text in items]
    return [{"image": re.fullmatch(r"data:image/(png|jpeg);base64,(.+)", i)[2]} for i in items]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(self.headers.get("Authorization"))
        server.bodies.append(body)
        server.gate.wait(300)
        response = server.fault(len(server.requests)) or server.answer(self.path, body)
        if isinstance(response, bytes):
            self.trickle(response)
            return
        status, headers, content = response
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.send_error(404)

    def trickle(self, start):
        with suppress(ConnectionError):
            self.wfile.write(start)
            while True:
                time.sleep(0.05)
                self.wfile.write(b"a")
        self.server.hang_ups += 1

    def log_message(self, *_):
        pass


@contextmanager
def competitor_serving(encoder):
    with Competitor(encoder) as competitor:
        threading.Thread(target=competitor.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield competitor
        finally:
            competitor.gate.set()
            competitor.shutdown()
