"""The manual's examples, run as they are written but for ports and sizes, and its links."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from sklearn.datasets import load_sample_image

from encoderguard import load_images
from service.ledger import open_ledger
from service.model_options import read_models
from tests.harness.processes import free_port, running, server, unavailable
from tests.harness.samples import encode, write_files
from tests.harness.two_towers import published_siglip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_readmes_recipes_and_a_claim_with_curl(tmp_path, bundle):
    if not shutil.which("curl"):
        unavailable("curl is not installed.")
    recipes = examples("README.md", "bash")
    assert len(recipes) == 3
    script = "\n".join([*recipes, *examples("docs/arbitrator-api.md", "bash")])
    images = load_images("sample[:600]")
    files = {f"{images.labels[n]}/{n}.jpg": encode(each, "JPEG") for n, each in enumerate(images)}
    write_files(tmp_path / "my photos", files)
    smaller = {
        "8000": free_port(),
        "8001": free_port(),
        "IMAGES=sample": "IMAGES='my photos'",
        "hf:timm/resnet18.a1_in1k --input-size 64": f"{bundle} --input-size 28",
        "--budgets 500,2000": "--budgets 40 --effort 0.02",
        "--budget 1500": "--budget 600 --epochs 20 --batch-size 32",
    }
    assert all(old in script for old in smaller)
    script = re.sub("|".join(map(re.escape, smaller)), lambda old: str(smaller[old[0]]), script)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with running(["bash", "-ec", script], cwd=tmp_path, env=env, process_group=0) as shell:
        try:
            assert shell.wait(900) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    embedding, audit, verdict, leak = (
        json.loads((tmp_path / name).read_text())
        for name in ("embedding.json", "audit/audit.json", "case/verdict.json", "claim.json")
    )
    assert len(embedding["data"][0]["embedding"]) == 128
    assert [each["defence"] for each in audit["trials"]] == ["none", "noise", "emma", "coverage"]
    assert verdict["verdict"] == "stolen"
    (acme,) = open_ledger(tmp_path / "state/service").accounts()
    assert [each["slot"] for each in verdict["traced"]] == [acme.slot]
    assert leak["status"] == "done"
    assert leak["result"]["match"] is not None


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = examples("README.md", "python")
    exec(example, {})
    accuracy, cka = capsys.readouterr().out.splitlines()
    assert accuracy.startswith("Accuracy(linear_probe=")
    assert float(cka) == pytest.approx(1)


@pytest.mark.slow
def test_the_recipe_fills_a_vector_store_and_searches_it_by_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENCODERGUARD_KEY", open_ledger(tmp_path).create("acme"))
    photos = {name: load_sample_image(name) for name in ("china.jpg", "flower.jpg")}
    photos |= {f"{n}.jpg": image for n, image in enumerate(load_images("sample[:4]"))}
    write_files(tmp_path / "photos", {name: encode(each, "JPEG") for name, each in photos.items()})
    (recipe,) = examples("docs/embedding-api.md", "python")
    flags = ["--encoder", f"hf:{published_siglip()}", "--engine", "torch", "--state", "."]
    with server("serve", *flags) as service:
        exec(recipe.replace("http://127.0.0.1:8000", service.url), {})
    assert capsys.readouterr().out.split()[0] == "flower.jpg"


def test_the_example_of_a_config_is_valid(tmp_path):
    (example,) = examples("docs/serving.md", "toml")
    (tmp_path / "models.toml").write_text(example)
    assert [each.name for each in read_models(tmp_path / "models.toml", {})] == [
        "search",
        "products",
    ]


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
