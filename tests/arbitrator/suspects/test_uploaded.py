"""Uploaded suspects: which are accepted, and the limits under which they run."""

import io
import json
import os
import pickle
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
from onnx import TensorProto, helper

from arbitrator.limits import Limits
from arbitrator.suspects.uploaded.isolation import EncoderLauncher
from encoderguard import load_encoder, save_bundle
from encoderguard.errors import EncoderError
from tests.harness.processes import wait_until
from tests.harness.samples import (
    LINEAR_NODES,
    LINEAR_WEIGHTS,
    altered_bundle,
    linear_onnx_bundle,
    onnx_bundle,
    random_images,
    redescribed,
    vit_bundle,
)
from tests.harness.service import error_of
from tests.harness.two_towers import two_tower_folder


def refusal(party, folder):
    return error_of(party.upload("/v1/encoders", folder), 400)["message"]


@pytest.mark.slow
def test_a_bundle_is_held_to_listed_architectures_and_bounded_sizes(party, bundle, tmp_path):
    shape = {"width": 8192, "depth": 64, "attention_heads": 8, "patch_size": 4, "mlp_width": 65536}
    shape |= {"swiglu": False, "layer_scale": False, "qkv_bias": True, "registers": 0}
    vit = {"format_version": 2, "library": "timm", "architecture": "vit", "pooling": "cls"}
    for number, (fields, cause) in enumerate(
        [
            ({"library": "timm", "architecture": "hf-hub:timm/resnet18"}, "has no architecture"),
            ({"library": "timm", "architecture": f"local-dir:{bundle}"}, "has no architecture"),
            ({"library": "transformers", "architecture": "llama"}, "is not supported"),
            ({"library": "torchvision", "architecture": "resnet18"}, "limit is 2,000,000 param"),
            (vit | {"vit": shape}, "limit is 2,000,000 parameters"),
            ({"dimension": 9000}, "limit is 8,192 dimensions"),
        ]
    ):
        assert cause in refusal(
            party, redescribed(shutil.copytree(bundle, tmp_path / str(number)), **fields)
        )


def test_a_bundle_with_an_extra_missing_or_infinite_weight_is_refused(party, bundle, tmp_path):
    for name, change, cause in [
        ("extra", lambda t: t.update(extra=torch.ones(1)), "1 unexpected weight"),
        ("missing", lambda t: t.pop("backbone.0.weight"), "1 missing weight"),
        # The output would be finite all the same.
        ("infinite", lambda t: t["backbone.1.running_var"][:1].fill_(np.inf), "running_var"),
    ]:
        assert cause in refusal(party, altered_bundle(bundle, tmp_path / name, change))


@pytest.mark.slow
def test_a_transformers_bundle_is_strict_bounded_and_brings_no_code(party, tmp_path):
    good = vit_bundle(tmp_path / "good")
    assert party.upload("/v1/encoders", good).json()["architecture"] == "vit"
    config = json.loads((good / "encoder.json").read_text())["config"]
    for key, value, cause in [
        ("num_hidden_layers", 10**9, "num_hidden_layers is over the limit"),
        ("auto_map", {"AutoModel": "code.Model"}, "asks for remote code"),
    ]:
        assert cause in refusal(
            party, redescribed(shutil.copytree(good, tmp_path / key), config=config | {key: value})
        )
    extra = altered_bundle(good, tmp_path / "extra", lambda t: t.update(head=torch.ones(1)))
    assert "1 unexpected weight" in refusal(party, extra)


@pytest.mark.slow
def test_a_two_tower_suspect_is_judged_and_both_towers_are_bounded(
    cli, party, registered, tmp_path
):
    saved = two_tower_folder(tmp_path / "saved")
    verdict = cli.json("claim", "registration.json", saved, *party.options)
    assert verdict["verdict"] == "inconclusive"
    assert verdict["suspect_architecture"] == "siglip_vision_model"
    encoder, folder = load_encoder(saved), tmp_path / "bundle"
    save_bundle(encoder, folder)
    assert party.upload("/v1/encoders", folder).json()["identity"] == encoder.identity
    for weight, cause in [
        (torch.ones(2_000_000), "limit is 2,000,000 parameters"),
        (torch.tensor([np.nan]), "holds NaN"),
    ]:
        safetensors.torch.save_file({"weight": weight}, folder / "text_model.safetensors")
        assert cause in refusal(party, folder)


@pytest.mark.slow
def test_an_uploaded_text_tower_is_neither_built_nor_parsed(party, tmp_path):
    encoder, folder = load_encoder(two_tower_folder(tmp_path / "saved")), tmp_path / "bundle"
    save_bundle(encoder, folder)
    (folder / "text_tokenizer.model").write_bytes(b"not a tokenizer")
    redescribed(folder, text=encoder.spec.text.model_dump() | {"config": {"hidden_size": -1}})
    assert party.upload("/v1/encoders", folder).json()["identity"] != encoder.identity


@pytest.mark.slow
def test_onnx_is_judged_unless_it_reaches_outside_itself(cli, party, registered, tmp_path):
    verdict = cli.json(
        "claim", "registration.json", linear_onnx_bundle(tmp_path / "good"), *party.options
    )
    assert verdict["verdict"] == "inconclusive"
    assert verdict["suspect_architecture"] == "mine"
    external = linear_onnx_bundle(
        tmp_path / "external", save_as_external_data=True, size_threshold=0
    )
    assert "external_data=False" in refusal(party, external)
    nodes = [helper.make_node("Gelu", ["x"], ["unused"], domain="com.microsoft"), *LINEAR_NODES]
    custom = onnx_bundle(
        tmp_path / "custom", nodes, {"w": LINEAR_WEIGHTS}, opsets=[("com.microsoft", 1)]
    )
    assert "custom operator com.microsoft.Gelu" in refusal(party, custom)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_code_is_refused_with_a_command_that_converts_it(cli, party, registered, tmp_path):
    model = torch.nn.Linear(2, 2)
    torch.save(model, "whole.pt")
    Path("old.pkl").write_bytes(pickle.dumps({"weights": 1}))
    torch.jit.script(model).save("my script.pt")
    torch.export.save(torch.export.export(model, (torch.ones(1, 2),)), "model.pt2")
    kinds = {"whole.pt": "a pickle", "old.pkl": "a pickle", "model.pt2": "a .pt2"}
    for file, kind in (kinds | {"my script.pt": "TorchScript"}).items():
        there = error_of(party.http.post("/v1/encoders", content=Path(file).read_bytes()), 400)
        here = cli.refusal("claim", "registration.json", file, *party.options)
        for message in (here, there["message"]):
            assert f"is {kind}," in message
            assert "encoderguard import" in message
    _, *conversion = shlex.split(here.partition("with: ")[2].partition(" && ")[0])
    subprocess.run([sys.executable, *conversion], check=True)
    assert torch.load("weights.pt").keys() == {"weight", "bias"}
    (tmp_path / "zipped").mkdir()
    shutil.copy("whole.pt", "zipped")
    assert "encoderguard import whole.pt --out" in refusal(party, tmp_path / "zipped")


def test_uploads_past_a_limit_are_refused(party):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.safetensors", bytes(20_000_001))
    for route in ("/v1/datasets", "/v1/encoders"):
        assert (
            "Unpacked"
            in error_of(party.http.post(route, content=packed.getvalue()), 400)["message"]
        )
        chunks = iter([bytes(1_000_000)] * 6)
        assert "5,000,000 bytes" in error_of(party.http.post(route, content=chunks), 413)["message"]


def looping_bundle(folder, *, turns, values):
    """Zip an ONNX bundle that reduces `values` numbers `turns` times before it answers."""

    def described(name, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, [])

    body = helper.make_graph(
        [
            helper.make_node("Identity", ["go"], ["again"]),
            helper.make_node("Expand", ["total", "shape"], ["many"]),
            helper.make_node("ReduceMax", ["many"], ["next"], keepdims=0),
        ],
        "body",
        [
            described("turn", TensorProto.INT64),
            described("go", TensorProto.BOOL),
            described("total"),
        ],
        [described("again", TensorProto.BOOL), described("next")],
    )
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["start"], keepdims=0),
        helper.make_node("Loop", ["turns", "", "start"], ["end"], body=body),
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["z"]),
        helper.make_node("Add", ["z", "end"], ["y"]),
    ]
    onnx_bundle(folder, nodes, {"w": LINEAR_WEIGHTS, "turns": turns, "shape": [values]})
    return Path(shutil.make_archive(folder, "zip", folder))


@pytest.mark.slow
def test_a_suspect_is_stopped_at_its_limits_and_harms_no_other(tmp_path):
    before = set(psutil.Process().children())
    launcher = EncoderLauncher(Limits(suspect_memory_bytes=1 << 30), "cpu")
    (fork_server,) = set(psutil.Process().children()) - before
    modest = looping_bundle(tmp_path / "modest", turns=1, values=1)
    try:
        for path, seconds, cause in [
            (looping_bundle(tmp_path / "slow", turns=2**62, values=1), 2, "limit of 2 s"),
            (looping_bundle(tmp_path / "greedy", turns=2**62, values=2**28), None, "memory limit"),
        ]:
            with (
                pytest.raises(EncoderError, match=cause),
                launcher.launch(path, "It", seconds=seconds),
            ):
                pass
            wait_until(lambda: not fork_server.children())
        with launcher.launch(modest, "It") as encoder:
            shapes = [rows.shape for rows in encoder.embed_batches([random_images(3)] * 2)]
            assert shapes == [(3, 5)] * 2
            fork_server.children()[0].kill()
            with pytest.raises(EncoderError, match="crashed"):
                list(encoder.embed_batches([random_images(3)]))
    finally:
        fork_server.kill()


def test_cancelling_a_claim_ends_the_process_of_a_suspect_that_hangs(
    party, arbitrator, registration, bundle, tmp_path
):
    (fork_server,) = psutil.Process(arbitrator.pid).children()
    suspect = party.client.upload_encoder(load_encoder(bundle))
    wait_until(lambda: not fork_server.children())
    hanging = looping_bundle(tmp_path / "hanging", turns=2**62, values=1)
    shutil.copy(hanging, arbitrator.state / "uploads" / suspect)  # It would not pass on upload.
    claim = party.submit(registration.id, suspect)
    wait_until(fork_server.children)
    party.client.cancel(claim)
    wait_until(lambda: not fork_server.children())
    verdict = party.finished(party.submit(registration.id, registration.encoder))["result"]
    assert verdict["counts"]["suspects"] == 1
    assert not party.history(claim).answered


def test_a_childs_descriptors_stay_open_until_the_fork_server_has_them(monkeypatch, tmp_path):
    before = set(psutil.Process().children())
    launcher = EncoderLauncher(Limits(), "cpu")
    (fork_server,) = set(psutil.Process().children()) - before
    fork_server.suspend()
    sent, send_fds = [], socket.send_fds

    def recording(control, buffers, descriptors):
        send_fds(control, buffers, descriptors)
        sent.extend(descriptors)

    monkeypatch.setattr(socket, "send_fds", recording)
    with ThreadPoolExecutor() as threads:
        try:
            launch = threads.submit(launcher.launch(tmp_path, "It").__enter__)
            wait_until(lambda: sent)
            wait([launch], timeout=0.2)  # This gives it the chance to close them too early.
            assert stat.S_ISSOCK(os.fstat(sent[0]).st_mode)
            assert stat.S_ISFIFO(os.fstat(sent[1]).st_mode)
        finally:
            fork_server.kill()
    with pytest.raises(EncoderError, match="crashed"):
        launch.result()
