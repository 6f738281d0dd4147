import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from encoderguard.errors import DataError
from encoderguard.images import decoder
from encoderguard.images.decoder import decode_image, pixel_hash
from tests.harness.samples import encode, random_images

IMAGE = random_images(1, 6, 10)[0]
BLOCK = np.ones((16, 16), dtype=np.uint8)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_lossless_formats_give_the_same_pixels(kind):
    assert (decode_image(encode(IMAGE, kind, lossless=True), "it") == IMAGE).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_orientation_tag_is_applied_once(kind, orientation):
    stored = Image.fromarray(np.kron(np.uint8([[0, 50, 100], [150, 200, 250]]), BLOCK)).convert(
        "RGB"
    )
    stored.getexif()[0x0112] = orientation
    content = encode(
        stored, kind, exif=stored.getexif().tobytes(), **({} if kind == "TIFF" else {"quality": 98})
    )
    np.testing.assert_allclose(decode_image(content, "it"), ImageOps.exif_transpose(stored), atol=8)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_metadata_does_not_hide_the_picture(kind):
    for exif in (b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01"):
        assert decode_image(encode(IMAGE, kind, exif=exif), "it").shape == IMAGE.shape


def test_a_png_with_a_long_editing_history_is_decoded():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "saved " * 500_000, zip=True)
    assert (decode_image(encode(IMAGE, pnginfo=notes), "it") == IMAGE).all()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_gives_its_first_frame(kind):
    first, second = (Image.new("RGB", (3, 2), colour) for colour in ("red", "blue"))
    content = encode(first, kind, save_all=True, append_images=[second], lossless=True)
    assert (decode_image(content, "it") == [255, 0, 0]).all()


def test_too_long_a_side_is_refused():
    with pytest.raises(DataError, match="a side of more than 1,000,000"):
        decode_image(encode(Image.new("1", (1_000_001, 1))), "it")


@pytest.mark.parametrize("content", [b"", b"plain text", encode(IMAGE)[:90]])
def test_the_error_for_a_bad_image_names_it(content):
    with pytest.raises(DataError, match=r"cat\.png is (empty|corrupt|a corrupt)"):
        decode_image(content, "cat.png")


@pytest.mark.parametrize("missing", [2, 200])
def test_a_jpeg_that_ends_early_is_called_truncated_with_a_fix(missing):
    content = encode(random_images(1, 64, 64)[0], "JPEG", progressive=True)
    with pytest.raises(DataError, match=r"it is a truncated JPEG: .* end marker\. Fetch it again"):
        decode_image(content[:-missing], "it")


@given(st.sampled_from(["PNG", "JPEG", "GIF", "BMP"]), st.integers(0, 120), st.integers(0, 255))
def test_a_damaged_file_gives_pixels_or_a_data_error(kind, position, value):
    content = bytearray(encode(IMAGE, kind))
    content[position] = value
    try:
        image = decode_image(bytes(content), "it")
    except DataError:
        return
    assert image.dtype == np.uint8
    assert image.shape[2] == 3


def test_too_many_pixels_are_refused_before_decoding(monkeypatch):
    monkeypatch.setattr(decoder, "MAX_PIXELS", 59)
    with pytest.raises(DataError, match="more than 59 pixels"):
        decode_image(encode(IMAGE)[:90], "it")


def test_the_pixel_hash_covers_the_shape():
    assert pixel_hash(IMAGE) != pixel_hash(IMAGE.reshape(10, 6, 3))
