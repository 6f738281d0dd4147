"""The manual's examples, run as they are written but for ports and sizes."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness.processes import free_port, running, unavailable

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_embedding_and_claim(tmp_path):
    if not shutil.which("curl"):
        unavailable("curl is not installed.")
    script = "\n".join(examples("README.md", "bash"))
    smaller = {
        "8000": free_port(),
        "8001": free_port(),
        "[0:1200]": "[0:200]",
        "epochs 120": "epochs 2",
    }
    assert all(old in script for old in smaller)
    script = re.sub("|".join(map(re.escape, smaller)), lambda old: str(smaller[old[0]]), script)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with running(["bash", "-ec", script], cwd=tmp_path, env=env, process_group=0) as shell:
        try:
            assert shell.wait(300) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    embedding = json.loads((tmp_path / "embedding.json").read_text())
    claim = json.loads((tmp_path / "claim.json").read_text())
    assert len(embedding["data"][0]["embedding"]) == 128
    assert claim["status"] == "done"
    assert claim["result"]["suspect_identity"] == claim["result"]["encoder_identity"]
    assert "fingerprint" in json.loads((tmp_path / "case/verdict.json").read_text())["tests"]


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = examples("docs/development.md", "python")
    exec(example, {})
    accuracy, cka = capsys.readouterr().out.splitlines()
    assert accuracy.startswith("Accuracy(linear_probe=")
    assert float(cka) == pytest.approx(1)
