"""Published models, served, against their own libraries."""

import numpy as np
import pytest
import timm
import torch
import transformers

from encoderguard import ImageSet, load_encoder
from encoderguard.embeddings import row_cosines
from encoderguard.errors import EncoderError
from service.engines.engine import one_by_one
from service.engines.selection import start_engine
from service.ledger import open_ledger
from service.settings import EngineSettings
from tests.harness.processes import unavailable
from tests.harness.samples import photos
from tests.harness.service import as_base64, service_in_thread

PHOTOS = photos([(1601, 1200), (375, 500)])


def own_embeddings(name):
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(photo) for photo in PHOTOS]))
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(PHOTOS, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output


@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small"]
)
@pytest.mark.slow
def test_a_published_model_matches_its_library_through_onnx_runtime(name, tmp_path):
    try:
        with torch.no_grad():
            expected = own_embeddings(name).numpy()
    except OSError as error:
        unavailable(f"Hugging Face cannot be reached: {error}")
    encoder = load_encoder(f"hf:{name}", device="cpu")
    engine = start_engine(encoder, EngineSettings(tmp_path, runtime="onnx"))
    with service_in_thread(encoder, open_ledger(tmp_path), engine) as running:
        request = {"input": [as_base64(photo, "BMP") for photo in PHOTOS]}
        answer = running.customer("acme").post("/v1/embeddings", json=request).json()
    rows = np.array([item["embedding"] for item in answer["data"]])
    assert row_cosines(rows, expected).min() >= 0.9999


@pytest.mark.slow
def test_siglip_in_int8_is_close_and_the_same_in_any_batch(tmp_path):
    try:
        encoder = load_encoder("hf:google/siglip-base-patch16-224", device="cpu")
    except EncoderError as error:
        unavailable(f"Hugging Face cannot be reached: {error}")
    pictures = np.stack(photos([(224, 224)] * 16))
    engine = start_engine(encoder, EngineSettings(tmp_path), ImageSet.from_array(pictures[:12]))
    rows = engine.network(pictures[12:])
    assert row_cosines(rows, encoder.embed(pictures[12:])).mean() >= 0.99
    np.testing.assert_array_equal(one_by_one(engine.all_core_network, pictures[12:]), rows)
