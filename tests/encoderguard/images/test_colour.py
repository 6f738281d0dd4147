import numpy as np
import pytest
from PIL import Image

from encoderguard.images.decoder import decode_image
from tests.harness import profiles
from tests.harness.samples import encode, random_images

IMAGE = random_images(1, 6, 10)[0]
DEEP = np.array([[0, 32768, 65535]], dtype=np.uint16)


def colours(image, kind="PNG", **options):
    return decode_image(encode(image, kind, **options), "it")[0].tolist()


def greys(image, kind="PNG", **options):
    return [red for red, *_ in colours(image, kind, **options)]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_transparency_is_laid_on_white(kind):
    rgba = np.array([[[10, 20, 30, 0], [10, 20, 30, 255], [0, 0, 0, 51]]], dtype=np.uint8)
    assert colours(rgba, kind, lossless=True) == [[255] * 3, [10, 20, 30], [204] * 3]


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_a_palette_is_applied_and_its_transparent_entry_is_white(kind):
    image = Image.fromarray(np.array([[0, 1]], dtype=np.uint8))
    image.putpalette([200, 10, 20, 0, 0, 0])
    assert colours(image, kind) == [[200, 10, 20], [0, 0, 0]]
    assert colours(image, kind, transparency=1) == [[200, 10, 20], [255] * 3]


def test_grey_with_alpha_a_transparent_value_or_one_bit_is_decoded():
    assert greys(np.array([[[7, 0], [7, 255]]], dtype=np.uint8)) == [255, 7]
    assert greys(np.array([[7, 8]], dtype=np.uint8), transparency=7) == [255, 8]
    assert greys(np.array([[False, True]])) == [0, 255]
    assert greys(DEEP, transparency=32768) == [0, 255, 255]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (DEEP, "PNG"),
        (DEEP, "TIFF"),
        (DEEP, "PPM"),
        (DEEP.astype(">u2"), "TIFF"),
        (DEEP.astype(np.int32) << 15, "TIFF"),
        (np.array([[0, 0.501, 1.5]], dtype=np.float32), "TIFF"),
        (np.array([[0, 128, 255]], dtype=np.float32), "TIFF"),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(values, kind):
    assert greys(values, kind) == [0, 128, 255]


@pytest.mark.parametrize(
    ("kind", "white"),
    [("int32", 255), ("int32", 65535), ("float32", 1), ("float32", 255), ("float32", 65535)],
)
@pytest.mark.parametrize("background", [0, 1, 200])
def test_a_wide_tiff_gives_the_same_greys_on_any_background(kind, white, background):
    levels = np.full((1, 20_000), background)
    levels[0, :256] = np.arange(256)
    assert greys((levels * (white / 255)).astype(kind), "TIFF") == levels[0].tolist()


def test_a_few_highlights_do_not_darken_floats_from_0_to_1():
    values = np.float32([[0.2] * 5000 + [9, 1e9]])
    assert greys(values, "TIFF") == [51] * 5000 + [255, 255]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_a_dark_picture_of_16_bits_stays_dark(kind):
    assert greys(np.uint16([[0, 255]]), kind) == [0, 0]


def test_deep_grey_in_which_zero_is_white_is_inverted():
    assert greys(DEEP, "TIFF", tiffinfo={262: 0}) == [255, 127, 0]


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_print_colours_go_through_their_profile(kind):
    cyan = Image.new("CMYK", (1, 1), (255, 0, 0, 0))
    np.testing.assert_allclose(colours(cyan, kind), [[0, 255, 255]], atol=2)
    printed = colours(cyan, kind, icc_profile=profiles.grey_ink_profile())
    np.testing.assert_allclose(printed, [[119] * 3], atol=2)


@pytest.mark.parametrize("mode", ["LAB", "YCbCr"])
def test_lab_and_ycbcr_are_converted_to_rgb(mode):
    orange = Image.new("RGB", (1, 1), (200, 110, 60)).convert(mode)
    decoded = colours(orange, "TIFF", compression="tiff_lzw")
    np.testing.assert_allclose(decoded, [[200, 110, 60]], atol=3)


def test_a_profile_far_from_srgb_is_applied_under_the_transparency():
    linear = profiles.rgb_profile(profiles.SRGB_PRIMARIES, gamma=1)
    rgba = np.array([[[55, 55, 55, 255], [55, 55, 55, 0]]], dtype=np.uint8)
    np.testing.assert_allclose(greys(rgba, icc_profile=linear), [128, 255], atol=1)


@pytest.mark.parametrize(
    "profile",
    [
        profiles.SRGB,
        profiles.rgb_profile(profiles.ADOBE_PRIMARIES, gamma=2.2),
        profiles.grey_ink_profile(),
        b"not a profile",
    ],
    ids=["sRGB", "Adobe RGB", "of another mode", "damaged"],
)
def test_a_profile_that_is_near_srgb_or_unusable_is_ignored(profile):
    assert (decode_image(encode(IMAGE, icc_profile=profile), "it") == IMAGE).all()
