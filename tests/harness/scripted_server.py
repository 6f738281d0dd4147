"""A loopback server whose answers a test decides, and that remembers what it was sent."""

import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes
    client_port: int


@contextmanager
def scripted_server(answer):
    """Yield a server with `.url` and `.received`, which keeps its connections open.

    `answer(received)` returns an `httpx.Response`, or None to drop the connection.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            got = Received(self.command, self.path, headers, body, self.client_address[1])
            server.received.append(got)
            response = answer(got)
            self.close_connection = response is None or "content-length" not in response.headers
            if response is not None:
                with suppress(ConnectionError):
                    self.send_response_only(response.status_code)
                    for name, value in response.headers.items():
                        if name != "transfer-encoding":
                            self.send_header(name, value)
                    self.end_headers()
                    self.wfile.writelines(response.stream)

        do_GET = do_HEAD = do_POST = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            # Left to poll a closed descriptor, it would hold open the next socket with that number.
            server.shutdown()
            thread.join()


def forward(received, target):
    """Return the response of the server at `target` to a request that another has received."""
    response = httpx.request(
        received.method,
        target + received.path,
        content=received.body,
        headers=received.headers,
        trust_env=False,
    )
    return httpx.Response(response.status_code, headers=response.headers, content=response.content)
