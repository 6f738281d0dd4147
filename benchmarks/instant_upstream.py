"""An upstream in Infinity's format that runs no model, and so answers at once."""

import argparse
import base64
import zlib

import numpy as np
from aiohttp import web
from pydantic_core import from_json, to_json

_DIMENSION = 768  # SigLIP's.
_ANSWERS = 1024


def main() -> None:
    """Serve until the process is killed. An input always gets the same random unit vector."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    rows = np.random.default_rng(0).normal(size=(_ANSWERS, _DIMENSION))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    answers = [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in rows]

    async def embed(request: web.Request) -> web.Response:
        inputs = from_json(await request.read())["input"]
        data = [
            {"index": index, "embedding": answers[zlib.crc32(item.encode()) % _ANSWERS]}
            for index, item in enumerate(inputs)
        ]
        return web.Response(body=to_json({"data": data}), content_type="application/json")

    async def health(request: web.Request) -> web.Response:
        return web.Response()

    app = web.Application(client_max_size=1 << 27)
    app.add_routes([web.post("/v1/embeddings", embed), web.get("/health", health)])
    web.run_app(app, host="127.0.0.1", port=parser.parse_args().port, access_log=None)


if __name__ == "__main__":
    main()
