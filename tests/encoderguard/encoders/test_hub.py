import hashlib
import os
import subprocess
import sys
from pathlib import Path

import httpx

from tests.harness.scripted_server import scripted_server

COMMIT, MIRRORS_OWN_COMMIT = "a" * 40, "b" * 40
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"unwanted"}


def mirror(received):
    """Answer as a mirror whose description of a model has a commit that it cannot list."""
    path = received.path.partition("?")[0]
    if path.startswith("/api/models/owner/model/revision/"):
        commit = COMMIT if path.endswith(COMMIT) else MIRRORS_OWN_COMMIT
        siblings = [{"rfilename": name} for name in FILES] if commit == COMMIT else []
        return httpx.Response(200, json={"id": "owner/model", "sha": commit, "siblings": siblings})
    hashes = {name: hashlib.sha1(content).hexdigest() for name, content in FILES.items()}
    if path == f"/api/models/owner/model/tree/{COMMIT}":
        files = [
            {"type": "file", "path": name, "size": len(content), "oid": hashes[name]}
            for name, content in FILES.items()
        ]
        return httpx.Response(200, json=files)
    if (name := path.rpartition("/")[2]) not in FILES:
        return httpx.Response(404, content=b"", headers={"content-length": "0"})
    size = str(len(FILES[name]))
    headers = {"x-repo-commit": COMMIT, "etag": hashes[name], "content-length": size}
    content = b"" if received.method == "HEAD" else FILES[name]
    return httpx.Response(200, headers=headers, content=content)


def downloaded_files(**variables):
    """Download in another process, since the hub's client reads its variables once."""
    code = "from encoderguard.encoders.hub import download; print(download('owner/model'))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | variables, text=True
    )
    return {file.name: file.read_bytes() for file in Path(printed.strip()).iterdir()}


def test_a_model_comes_from_a_mirror_that_misnames_its_commit_and_then_from_the_cache(tmp_path):
    wanted = {"config.json": b"{}", "model.safetensors": b"weights"}
    with scripted_server(mirror) as server:
        variables = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path)}
        assert downloaded_files(**variables) == wanted
        assert downloaded_files(**variables, HF_HUB_OFFLINE="1") == wanted
