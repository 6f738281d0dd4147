"""The manual's recipes, run as they are written but for ports, models and sizes."""

import json
import os
import re
import shlex
import shutil
import socket
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_sample_image

from encoderguard import load_images
from service.ledger import open_ledger
from service.model_options import read_models
from tests.harness.checkpoints import checking, own_embeddings, resnet
from tests.harness.forked_command import forked_command, process_group
from tests.harness.manual_recipes import RECIPES, RESNET, SIGLIP
from tests.harness.processes import (
    free_port,
    postgresql_server,
    require_redis,
    server,
    unavailable,
)
from tests.harness.samples import encode, write_files
from tests.harness.two_towers import published_siglip, two_tower_folder
from tests.test_manual import examples

# A reader starts a server in a terminal of its own, and stops it before starting the next.
SERVERS_IN_THE_BACKGROUND = """
ready() { curl -sfo /dev/null http://127.0.0.1:$ENCODERGUARD_PORT/readyz; }
encoderguard() {
  case "$1 $2" in
    "serve "* | "console "* | "arbitrator serve")
      if [ -n "${SERVER-}" ]; then kill $SERVER; while ready; do sleep 0.2; done; fi
      "$(type -P encoderguard)" "$@" &
      SERVER=$!
      until ready; do kill -0 $SERVER; sleep 0.2; done ;;
    "arbitrator worker")
      command encoderguard "$@" &
      until command encoderguard arbitrator workers | grep worker-1; do kill -0 $!; sleep 1; done ;;
    *) command encoderguard "$@" ;;
  esac
}
"""


def replaced(script, replacements):
    assert [old for old in replacements if old not in script] == []
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda old: str(replacements[old[0]]), script) if pattern else script


def run_script(script, folder, variables, cleanup):
    """Run a script to its first failure. Its servers go on until `cleanup` closes."""
    command = ["bash", "-euxo", "pipefail", "-c", script]
    variables = variables | {"ENCODERGUARD_STATE": str(folder / "default-state")}
    shell = cleanup.enter_context(process_group(command, cwd=folder, env=variables))
    assert shell.wait(900) == 0


def write_photos(folder, count):
    images = load_images(f"sample[:{count}]")
    files = {f"{images.labels[n]}/{n}.jpg": encode(each, "JPEG") for n, each in enumerate(images)}
    write_files(folder, files)


@dataclass(frozen=True)
class Deployment:
    folder: Path
    variables: dict[str, str]


@pytest.fixture(scope="module")
def readme(tmp_path_factory, bundle, other_bundle):
    """What the README's recipes leave behind: a folder, variables, and two running servers."""
    if not shutil.which("curl"):
        unavailable("curl is not installed.")
    folder, service_port = tmp_path_factory.mktemp("readme"), free_port()
    write_photos(folder / "my photos", 600)
    smaller = {
        "8000": service_port,
        "8001": free_port(),
        "IMAGES=sample": "IMAGES='my photos'",
        f"{RESNET} --input-size 64": f"{shlex.quote(str(bundle))} --input-size 28",
        "--budget 1500": "--budget 600 --epochs 20 --batch-size 32",
    }
    script = replaced("\n".join(examples("README.md", "bash")), smaller)
    script += "echo $ARBITRATOR $OWNER $KEY > variables"
    with ExitStack() as cleanup:
        programs = [cleanup.enter_context(forked_command()), str(Path(sys.executable).parent)]
        silent_api = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        silent_host = f"127.0.0.1:{silent_api.getsockname()[1]}"
        variables = os.environ | {
            "PATH": os.pathsep.join([*programs, os.environ["PATH"]]),
            "SERVICE_PORT": str(service_port),
            "SILENT_API": silent_host,
            "OTHER_BUNDLE": str(other_bundle),
        }
        run_script(script, folder, variables | {"ENCODERGUARD_SUSPECT_HOST": silent_host}, cleanup)
        values = (folder / "variables").read_text().split()
        variables |= zip(("ARBITRATOR", "OWNER", "KEY"), values, strict=True)
        yield Deployment(folder, variables)


@pytest.mark.slow
def test_the_readmes_recipes_sell_an_embedding_and_name_the_thief(readme):
    embedding, verdict = (
        json.loads((readme.folder / name).read_text())
        for name in ("embedding.json", "case/verdict.json")
    )
    assert len(embedding["data"][0]["embedding"]) == 128
    assert verdict["verdict"] == "stolen"
    (acme,) = open_ledger(readme.folder / "state/service").accounts()
    assert [each["slot"] for each in verdict["traced"]] == [acme.slot]


def write_checkpoint(folder):
    """Write a ResNet's checkpoint, a few photos, and its own code's embeddings of them."""
    network = resnet()
    torch.save(network.state_dict(), folder / "finetuned.pt")
    *_, expected = checking(folder, own_embeddings(network, 224, 256))
    expected.rename(folder / "mine.npy")


@pytest.mark.slow
@pytest.mark.parametrize("page", RECIPES)
def test_a_pages_recipes(page, readme, tmp_path):
    recipes = RECIPES[page]
    variables = readme.variables | {
        "ENCODERGUARD_PORT": str(free_port()),
        "UPSTREAM_PORT": str(free_port()),
    }
    for name in recipes.given:
        (tmp_path / name).symlink_to(readme.folder / name)
    if page == "importing":
        write_checkpoint(tmp_path)
    else:
        shutil.copytree(readme.folder / "encoder", tmp_path / "encoder")
        write_photos(tmp_path / "photos", 200)
    script = replaced("\n".join(examples(f"docs/{page}.md", "bash")), recipes.smaller)
    script = script.replace("127.0.0.1:8000", "127.0.0.1:$SERVICE_PORT")
    assert not re.search(r"hf:|https:|(127\.0\.0\.1:|--port )\d", script), "Use the test's own."
    with ExitStack() as cleanup:
        if "redis-server" in script:
            require_redis()
        if "$DATABASE" in script:
            variables["DATABASE"] = cleanup.enter_context(postgresql_server())
        if "$TWO_TOWERS" in script:
            variables["TWO_TOWERS"] = str(two_tower_folder(tmp_path / "two-towers"))
        if "mine:" in script:
            (plugins,) = examples("docs/architecture.md", "python")
            (tmp_path / "mine.py").write_text(plugins)
        parts = [SERVERS_IN_THE_BACKGROUND, recipes.before, script, recipes.then]
        run_script("\n".join(parts), tmp_path, variables, cleanup)


@pytest.mark.slow
def test_the_example_of_two_towers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", 4)
    (example,), names = examples("docs/formats.md", "python"), {}
    exec(replaced(example, {SIGLIP: two_tower_folder(tmp_path / "model")}), names)
    assert (names["images"] @ names["texts"].T).shape == (4, 1)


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
