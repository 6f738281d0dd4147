"""A loopback relay in front of a test's server, to make the faults that a network makes."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextmanager
def relay(target, intercept):
    """`intercept(path, forward)` returns the response to send, or None to drop the connection."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))

            def forward():
                return httpx.request(
                    self.command,
                    target + self.path,
                    content=body,
                    headers=dict(self.headers),
                    trust_env=False,
                )

            response = intercept(self.path, forward)
            if response is not None:
                self.send_response_only(response.status_code)
                for name, value in response.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.content)

        do_GET = do_POST = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        thread = threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            # Left to poll a closed descriptor, it would hold open the next socket with that number.
            listener.shutdown()
            thread.join()
