import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from encoderguard.errors import DataError
from encoderguard.images import decoding
from encoderguard.images.decoding import decode_image, pixel_hash
from tests.harness.samples import encode, random_images

IMAGE = random_images(1, 6, 10)[0]


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_lossless_formats_give_the_same_pixels(kind):
    assert (decode_image(encode(IMAGE, kind, lossless=True), "it") == IMAGE).all()


def test_an_orientation_tag_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (decode_image(encode(IMAGE, exif=exif), "it") == np.rot90(IMAGE, -1)).all()


def test_transparency_is_laid_on_white():
    rgba = np.array([[[10, 20, 30, 0], [10, 20, 30, 255]]], dtype=np.uint8)
    assert decode_image(encode(rgba), "it").tolist() == [[[255, 255, 255], [10, 20, 30]]]


def test_sixteen_bits_are_scaled_and_not_clipped():
    grey = np.array([[0, 32768, 65535]], dtype=np.uint16)
    assert decode_image(encode(grey), "it")[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("content", [b"", b"plain text", encode(IMAGE)[:90]])
def test_a_bad_image_is_named(content):
    with pytest.raises(DataError, match=r"cat\.png is (empty|corrupt|a corrupt)"):
        decode_image(content, "cat.png")


@given(st.sampled_from(["PNG", "JPEG", "GIF", "BMP"]), st.integers(0, 120), st.integers(0, 255))
def test_damage_gives_pixels_or_our_error(kind, position, value):
    content = bytearray(encode(IMAGE, kind))
    content[position] = value
    try:
        image = decode_image(bytes(content), "it")
    except DataError:
        return
    assert (image.dtype, image.shape[2]) == (np.uint8, 3)


def test_too_many_pixels_are_refused_before_decoding(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 59)
    with pytest.raises(DataError, match="more than 59 pixels"):
        decode_image(encode(IMAGE)[:90], "it")


def test_the_hash_covers_the_shape():
    assert pixel_hash(IMAGE) != pixel_hash(IMAGE.reshape(10, 6, 3))
