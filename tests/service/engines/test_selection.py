"""Which engine is started, how close its answers are, and the cache of its models."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from encoderguard import load_encoder, load_images
from encoderguard.embeddings import row_cosines
from encoderguard.errors import EncoderError
from service.engines import onnx_export, selection
from service.engines.cache import cached
from service.engines.engine import TOLERANCES, one_by_one, relative_distance
from service.engines.selection import start_engine
from service.settings import EngineSettings
from tests.harness.onnx_models import batch_dependent_bundle
from tests.harness.samples import linear_onnx_bundle, pixels_of

IMAGES = pixels_of(load_images("sample[-16:]"))


@pytest.fixture
def settings():
    return EngineSettings(Path(os.environ["ENCODERGUARD_CACHE"]))


def forbidden(*_):
    raise AssertionError("It should have come from the cache.")


def test_the_export_is_made_once_and_agrees_in_any_batch(encoder, settings, monkeypatch):
    start_engine(encoder, settings)
    monkeypatch.setattr(onnx_export, "_export", forbidden)
    engine = start_engine(encoder, settings)
    assert engine.runtime == "onnx"
    assert engine.precision == "fp32"
    for rows in (engine.network(IMAGES), one_by_one(engine.network, IMAGES)):
        assert relative_distance(rows, encoder.embed(IMAGES)) <= TOLERANCES["fp32"]


def test_an_export_that_disagrees_gives_way_to_torch(
    encoder, other_bundle, settings, monkeypatch, caplog
):
    wrong = onnx_export.onnx_model(encoder, settings.cache)
    monkeypatch.setattr(selection, "onnx_model", lambda *_: wrong)
    other = load_encoder(other_bundle)
    engine = start_engine(other, settings)
    assert engine.runtime == "torch"
    assert "differ from the encoder's" in caplog.text
    assert relative_distance(engine.network(IMAGES), other.embed(IMAGES)) <= TOLERANCES["fp32"]
    with pytest.raises(EncoderError, match="Use --engine torch"):
        start_engine(other, replace(settings, runtime="onnx"))


def test_half_precision_is_close_or_is_refused(encoder, bundle, settings):
    half = replace(settings, precision="fp16")
    rows = start_engine(encoder, half).network(IMAGES)
    assert rows.dtype == np.float32
    assert TOLERANCES["fp32"] < relative_distance(rows, encoder.embed(IMAGES)) <= TOLERANCES["fp16"]
    huge = load_encoder(bundle)
    with torch.no_grad():
        huge.network.backbone[0].weight *= 1e6
    with pytest.raises(EncoderError, match="does not run in fp16"):
        start_engine(huge, half)


def test_int8_reports_what_it_costs_and_depends_on_its_calibration(encoder, settings):
    calibration = load_images("sample[:64]")
    engine = start_engine(encoder, settings, calibration)
    rows = engine.network(IMAGES)
    cosine = row_cosines(rows, encoder.embed(IMAGES)).mean()
    assert engine.precision == "int8"
    assert engine.cost.images == 16
    assert 0.99 < cosine < 1 - 1e-6
    assert 1 / 3 < (1 - engine.cost.mean_cosine) / (1 - cosine) < 3
    assert relative_distance(one_by_one(engine.network, IMAGES), rows) <= TOLERANCES["fp32"]
    reordered = start_engine(encoder, settings, calibration.select(slice(None, None, -1)))
    other = start_engine(encoder, settings, load_images("sample[:32]"))
    assert reordered.calibration == engine.calibration != other.calibration


def test_a_convolutional_encoder_keeps_the_releases_calibration_in_its_revision(encoder, settings):
    engine = start_engine(encoder, settings, load_images("sample[:32]"))
    assert engine.calibration == "46c2c74374e8a0390f54285feb8a361660db2e829e82db58a80c5e128af700c8"


@pytest.mark.parametrize("calibration", [None, load_images("sample[:16]")])
@pytest.mark.parametrize(("write", "size"), [(batch_dependent_bundle, 1), (linear_onnx_bundle, 8)])
def test_only_a_bundle_that_depends_on_its_batch_is_served_one_image_at_a_time(
    settings, tmp_path, calibration, write, size
):
    encoder = load_encoder(write(tmp_path / "bundle"))
    assert start_engine(encoder, replace(settings, max_batch=8), calibration).batch_size == size


def test_a_damaged_or_unwritable_cache_is_only_slower(tmp_path, caplog):
    assert cached(tmp_path, ["a"], lambda: b"first") == b"first"
    assert cached(tmp_path, ["a"], forbidden) == b"first"
    (file,) = tmp_path.glob("*.engine")
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(file.read_bytes()[:-1])
    assert cached(tmp_path, ["a"], lambda: b"again") == b"again"
    assert cached(file / "below a file", ["a"], lambda: b"anyway") == b"anyway"
    assert "--cache cannot keep its model" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--precision", "int8"], "needs --calibration"),
        (["--calibration", "sample"], "is for --precision int8"),
        (["--precision", "int8", "--calibration", "sample[:3]"], "needs at least 8"),
        (["--precision", "fp16", "--engine", "onnx"], "cannot run in fp16"),
        (["--precision", "int4"], "'int4' is not one of"),
        (["--queue-images", 3], "at least --max-images"),
    ],
)
def test_serve_refuses_engine_and_queue_options_that_do_not_fit(cli, bundle, options, cause):
    assert cause in cli.refusal("serve", "--encoder", bundle, "--port", 0, *options)
