import tempfile
from pathlib import Path

import numpy as np
import pytest

from encoderguard import load_images
from encoderguard.errors import DataError
from encoderguard.images.image_set import FileSource
from tests.harness.samples import encode, pixels_of, random_images, write_files

IMAGES = random_images(6)


@pytest.fixture
def crawl(tmp_path):
    """Six images in two classes, of which 1 is a web page and 4 is empty."""
    contents = [encode(image) for image in IMAGES]
    contents[1], contents[4] = b"<html>Not found</html>", b""
    return write_files(
        tmp_path, {f"{'ab'[n // 3]}/{n}.png": file for n, file in enumerate(contents)}
    )


def test_the_error_about_an_image_ends_with_the_option_that_skips_it(crawl):
    with pytest.raises(DataError, match=r"^a/1\.png in .* add --skip-unreadable\.$"):
        load_images(crawl)[1]


def test_the_error_about_a_requests_image_names_no_option():
    with pytest.raises(DataError, match=r"^input is empty, where an image should be\.$"):
        FileSource(lambda row: b"", lambda row: "input").pixels(0)


def test_skipped_images_are_listed_with_their_causes(crawl, caplog):
    images = load_images(crawl, skip_unreadable=True)
    assert np.array_equal(pixels_of(images), IMAGES[[0, 2, 3, 5]])
    assert images.class_names() == ["a", "a", "b", "b"]
    heading, page, empty = caplog.messages[0].splitlines()
    assert heading == f"Skipped 2 unreadable image(s) of {crawl}:"
    assert f"a/1.png in {crawl} is corrupt" in page
    assert f"b/4.png in {crawl} is empty" in empty


@pytest.mark.parametrize(
    ("rows", "kept"), [("[0::2]", [0, 2]), ("[1::2]", [3, 5]), ("[2:4]", [2, 3])]
)
def test_skipping_moves_no_image_to_another_slice(crawl, rows, kept):
    assert np.array_equal(
        pixels_of(load_images(f"{crawl}{rows}", skip_unreadable=True)), IMAGES[kept]
    )


def test_a_set_without_a_readable_image_is_refused(crawl):
    with pytest.raises(DataError, match=r"No image of .* can be read\. a/1\.png"):
        load_images(f"{crawl}[1::3]", skip_unreadable=True)


def test_a_long_list_is_saved_whole(crawl, caplog, monkeypatch):
    write_files(crawl, {f"c/{n}.png": b"" for n in range(98)})
    monkeypatch.setattr(tempfile, "tempdir", str(crawl))
    load_images(crawl, skip_unreadable=True)
    lines = caplog.messages[0].splitlines()
    assert len(lines) == 52
    assert len(Path(lines[-1].partition(" is in ")[2]).read_text().splitlines()) == 100
