"""CLIP, SigLIP and SigLIP 2 against transformers, as folders and as bundles."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from encoderguard import load_encoder, save_bundle
from encoderguard.embeddings import row_cosines
from encoderguard.encoders.bundle import zip_bundle
from encoderguard.errors import EncoderError
from tests.harness.processes import unavailable
from tests.harness.samples import photos, redescribed, untrained
from tests.harness.two_towers import KINDS, two_tower_folder

PHOTOS = photos([(301, 200), (150, 411)])
PIXELS = [np.asarray(photo) for photo in PHOTOS]
TEXTS = ["a photo of a cat", "", " Two DOGS,\r\nand a <b>car</b>!", "Grüße 🐈 ❤️", "red boat " * 99]


def own_embeddings(location, images=PHOTOS):
    """transformers' embeddings of the images and of `TEXTS`."""
    model = transformers.AutoModel.from_pretrained(location, dtype=torch.float32)
    inputs = transformers.AutoProcessor.from_pretrained(location)(
        text=TEXTS,
        images=images,
        padding="max_length",
        max_length=model.config.text_config.max_position_embeddings,
        truncation=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        of_images = model.get_image_features(inputs.pop("pixel_values")).pooler_output
        return of_images.numpy(), model.get_text_features(**inputs).pooler_output.numpy()


def assert_matches(encoder, expected):
    np.testing.assert_allclose(encoder.embed(PIXELS), expected[0], atol=1e-4)
    np.testing.assert_allclose(encoder.embed_texts(TEXTS), expected[1], atol=1e-4)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture(scope="module")
def saved_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("towers")
    save_bundle(load_encoder(two_tower_folder(folder / "saved", "clip")), folder / "bundle")
    return folder / "bundle"


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_its_bundle_and_its_zip_match_transformers(tmp_path, kind, caplog):
    saved = two_tower_folder(tmp_path / "saved", kind)
    encoder, expected = load_encoder(saved), own_embeddings(saved)
    save_bundle(encoder, tmp_path / "bundle")
    with (tmp_path / "bundle.zip").open("wb") as file:
        zip_bundle(encoder, file)
    assert_matches(encoder, expected)
    for again in map(load_encoder, [tmp_path / "bundle", tmp_path / "bundle.zip"]):
        assert_matches(again, expected)
        assert again.identity == encoder.identity
    assert [each for each in caplog.records if each.name.startswith("encoderguard")] == []


@pytest.mark.slow
def test_the_published_siglip_matches_transformers():
    name, pictures = "google/siglip-base-patch16-224", photos([(1601, 1200), (375, 500), (90, 60)])
    try:
        images, texts = own_embeddings(name, pictures)
    except OSError as error:
        unavailable(f"Hugging Face cannot be reached: {error}")
    encoder = load_encoder(f"hf:{name}", device="cpu")
    assert row_cosines(encoder.embed(list(map(np.asarray, pictures))), images).min() >= 0.9999
    assert row_cosines(encoder.embed_texts(TEXTS), texts).min() >= 0.9999


@pytest.mark.parametrize(
    ("kind", "side"), [("siglip", "right"), ("siglip2", "right"), ("siglip2", "left")]
)
def test_padding_is_placed_and_masked_as_the_tokenizer_says(tmp_path, kind, side):
    settings = {"padding_side": side, "model_input_names": ["input_ids", "attention_mask"]}
    two_tower_folder(tmp_path, kind)
    edit_json(tmp_path / "tokenizer_config.json", lambda config: config.update(settings))
    assert_matches(load_encoder(tmp_path), own_embeddings(tmp_path))


def test_a_tokenizer_that_transformers_alters_is_stored_as_altered(tmp_path):
    two_tower_folder(tmp_path, "siglip2")
    lower_case = {"tokenizer_class": "Siglip2Tokenizer"}
    edit_json(tmp_path / "tokenizer_config.json", lambda config: config.update(lower_case))
    encoder = load_encoder(tmp_path)
    assert_matches(encoder, own_embeddings(tmp_path))
    np.testing.assert_array_equal(*encoder.text_tower.tokenise(["A CAT", "a cat"]))


def test_a_clip_as_early_releases_saved_it(tmp_path):
    expected = own_embeddings(two_tower_folder(tmp_path, "clip"))

    def as_early(config):
        config["text_config_dict"] = config["text_config"] | {"eos_token_id": 2}
        config["text_config"] = {"hidden_size": 512}

    edit_json(tmp_path / "config.json", as_early)
    images = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(images))
    transformers.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer.model.save(str(tmp_path))
    for name in ("processor_config.json", "tokenizer.json"):
        (tmp_path / name).unlink()
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    for tower, positions in [("text_model", 16), ("vision_model", 17)]:
        tensors[f"{tower}.embeddings.position_ids"] = torch.arange(positions)[None]
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    assert_matches(load_encoder(tmp_path), expected)


def test_half_precision_in_shards_runs_in_full_precision(tmp_path):
    saved = two_tower_folder(tmp_path / "saved")
    model = transformers.AutoModel.from_pretrained(saved).half()
    folder = shutil.copytree(saved, tmp_path / "half", ignore=shutil.ignore_patterns("model.*"))
    model.save_pretrained(folder, max_shard_size="20KB")
    assert_matches(load_encoder(folder), own_embeddings(folder))


@pytest.mark.parametrize(
    ("kind", "model_class", "output"),
    [
        ("clip", "CLIPVisionModelWithProjection", "image_embeds"),
        ("clip", "CLIPVisionModel", "pooler_output"),
        ("siglip", "SiglipVisionModel", "pooler_output"),
    ],
)
def test_an_image_tower_alone_matches_transformers(tmp_path, kind, model_class, output):
    saved = two_tower_folder(tmp_path / "saved", kind)
    processor = transformers.AutoImageProcessor.from_pretrained(saved)
    config = transformers.AutoConfig.from_pretrained(saved).vision_config
    model = getattr(transformers, model_class)(config).eval()
    for part in (model, processor):
        part.save_pretrained(tmp_path / "alone")
    expected = model(**processor(PHOTOS, return_tensors="pt"))[output].detach()
    encoder = load_encoder(tmp_path / "alone")
    np.testing.assert_allclose(encoder.embed(PIXELS), expected, atol=1e-4)
    with pytest.raises(EncoderError, match="embeds images only"):
        encoder.embed_texts(["a cat"])


def test_a_folder_without_a_tokenizer_embeds_images_and_says_so(tmp_path, caplog):
    expected, _ = own_embeddings(two_tower_folder(tmp_path, "clip"))
    (tmp_path / "tokenizer.json").unlink()
    encoder = load_encoder(tmp_path)
    assert encoder.text_tower is None
    assert "has no tokenizer" in caplog.text
    np.testing.assert_allclose(encoder.embed(PIXELS), expected, atol=1e-4)


def test_another_models_tokenizer_is_refused(tmp_path):
    clip, siglip = (two_tower_folder(tmp_path / kind, kind) for kind in ("clip", "siglip2"))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(clip / name, siglip)
    with pytest.raises(EncoderError, match="save the model's own tokenizer"):
        load_encoder(siglip)


def test_naflex_is_refused_with_the_reason(cli, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 1}
    config = transformers.Siglip2Config(text_config=sizes | {"vocab_size": 9}, vision_config=sizes)
    transformers.Siglip2Model(config).save_pretrained("naflex")
    assert "NaFlex" in cli.refusal("embed", "naflex", "sample[:2]", "--out", "out.npy")
    assert "NaFlex" in cli.refusal("import", "naflex", "--out", "out", "--normalisation", "half")


def test_the_identity_covers_the_text_weights_and_the_tokenizer(saved_bundle, tmp_path):
    weights, tokens = (shutil.copytree(saved_bundle, tmp_path / name) for name in "ab")
    tensors = safetensors.torch.load((weights / "text_model.safetensors").read_bytes())
    tensors["text_projection.weight"][0, 0] += 1
    safetensors.torch.save_file(tensors, weights / "text_model.safetensors")
    with (tokens / "text_tokenizer.json").open("a") as file:
        file.write("\n")
    assert len({load_encoder(each).identity for each in (saved_bundle, weights, tokens)}) == 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("text_tokenizer.json", None, "has no text_tokenizer.json"),
        ("text_tokenizer.json", b"{", "tokenizer .* is damaged"),
        ("text_model.safetensors", None, "has no text_model.safetensors"),
        ("text_model.safetensors", b"short", "weights .* are damaged"),
        ("text_model.safetensors", safetensors.torch.save({}), "missing weight"),
    ],
)
def test_a_broken_text_tower_is_refused_on_loading(saved_bundle, tmp_path, name, content, cause):
    path = shutil.copytree(saved_bundle, tmp_path / "broken") / name
    path.unlink()
    if content:
        path.write_bytes(content)
    with pytest.raises(EncoderError, match=cause):
        load_encoder(path.parent)


def test_towers_of_different_dimensions_are_refused(saved_bundle, tmp_path):
    with pytest.raises(EncoderError, match="different dimensions"):
        load_encoder(redescribed(shutil.copytree(saved_bundle, tmp_path / "bundle"), dimension=7))


def test_a_replaced_bundle_leaves_no_text_tower_behind(saved_bundle, tmp_path):
    folder = shutil.copytree(saved_bundle, tmp_path / "bundle")
    save_bundle(untrained(), folder, force=True)
    assert {path.name for path in folder.iterdir()} == {"encoder.json", "model.safetensors"}


def test_a_spec_without_text_prints_as_training_checkpoints_hashed_it():
    assert repr(untrained().spec).endswith("unit_length=None, mapped_from=None)")
