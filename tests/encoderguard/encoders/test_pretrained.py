import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers

from encoderguard import load_encoder, save_bundle
from encoderguard.encoders.transformers_models import POOLING_BY_MODEL_TYPE
from encoderguard.errors import EncoderError
from tests.harness.samples import photos

PHOTOS = photos([(301, 200), (150, 411)])
TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TRANSFORMER |= {"image_size": 32, "patch_size": 8}
CONVNET = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4}


def assert_matches(encoder, expected):
    ours = torch.from_numpy(encoder.embed([np.asarray(photo) for photo in PHOTOS]))
    assert torch.cosine_similarity(ours, expected).min() >= 0.9999


def timm_embeddings(model):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    model.reset_classifier(0)
    return model.eval()(torch.stack([transform(photo) for photo in PHOTOS]))


def save_classifier(folder, model_type):
    if model_type in ("resnet", "convnext", "convnextv2"):
        sizes, processor = CONVNET, transformers.ConvNextImageProcessor(size={"shortest_edge": 32})
    elif model_type.startswith("dinov2"):
        sizes = TRANSFORMER
        processor = transformers.BitImageProcessor(size={"shortest_edge": 37}, crop_size=32)
    else:
        sizes = SWIN if model_type == "swin" else TRANSFORMER
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, architectures=[], initializer_range=0.3, **sizes
    )
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.base_model(**processor(PHOTOS, return_tensors="pt"))


@pytest.mark.parametrize("model_type", POOLING_BY_MODEL_TYPE)
def test_a_transformers_folder_matches_its_library_and_becomes_a_bundle(tmp_path, model_type):
    output = save_classifier(tmp_path / "saved", model_type)
    is_class_token = model_type not in ("resnet", "convnext", "convnextv2", "swin")
    expected = output.last_hidden_state[:, 0] if is_class_token else output.pooler_output.flatten(1)
    encoder = load_encoder(tmp_path / "saved")
    save_bundle(encoder, tmp_path / "bundle")
    again = load_encoder(tmp_path / "bundle")
    assert_matches(encoder, expected)
    assert_matches(again, expected)
    assert again.identity == encoder.identity


def test_a_missing_backbone_weight_is_an_error(tmp_path):
    save_classifier(tmp_path, "vit")
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    del tensors["vit.embeddings.cls_token"]
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(EncoderError, match=r"missing weight.*cls_token"):
        load_encoder(tmp_path)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("test_resnet", {"num_classes": 3, "drop_rate": 0.1}),
        ("test_vit", {"global_pool": "avg"}),
        ("vit_tiny_patch16_224", {"img_size": 64}),
        ("test_convnext", {}),
    ],
)
def test_a_timm_folder_matches_its_library(tmp_path, architecture, options):
    model = timm.create_model(architecture, **options)
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    reopened = timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
    assert_matches(load_encoder(tmp_path), timm_embeddings(reopened))


@pytest.mark.parametrize(
    ("architecture", "options", "cause"),
    [
        ("test_resnet", {"output_stride": 8}, "output_stride=8 changes the architecture"),
        # timm feeds this one 160 pixels, and stretches its position embeddings.
        ("test_vit", {"img_size": 64}, "img_size=.* is not its input size"),
    ],
)
def test_a_changed_timm_architecture_is_refused(tmp_path, architecture, options, cause):
    model = timm.create_model(architecture, **options)
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    with pytest.raises(EncoderError, match=cause):
        load_encoder(tmp_path)


def test_pickled_weights_are_refused(tmp_path):
    timm.models._hub.save_for_hf(
        timm.create_model("test_resnet"), tmp_path, safe_serialization=False
    )
    with pytest.raises(EncoderError, match="pickled weights are never loaded"):
        load_encoder(tmp_path)
