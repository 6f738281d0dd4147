"""Which images a step gets, and what a cell is told when there are none."""

import numpy as np
import pytest

from encoderguard import load_images
from tests.harness.samples import encode, pixels_of, write_files
from workbench.reproduce.datasets import DatasetLoader, parse_data_options


def loader_of(*given, folder=None):
    return DatasetLoader(parse_data_options(given), folder)


@pytest.mark.parametrize(
    "data", ["sample[100:400]", "sample[-17400:-17100]", "sample[ 100 : 400 ]"]
)
def test_slices_count_within_the_users_own_slice(data):
    loader = loader_of(f" CIFAR10 ={data}")
    for images, expected in [
        (loader.take("cifar10", 10, 20), "sample[110:120]"),
        (loader.take("cifar10", -5, None, "unlabeled"), "sample[395:400]"),
        (loader.take("cifar10", 290, 999, at_most=True), "sample[390:400]"),
    ]:
        assert np.array_equal(pixels_of(images.load()), pixels_of(load_images(expected)))


def test_the_users_slice_may_have_a_step():
    images = loader_of("cifar10=sample[7:107:10]").take("cifar10", -3, None)
    assert images.load().hashes() == load_images("sample[:107]").hashes()[77::10]


def test_images_are_named_by_their_content_wherever_they_lie(tmp_path):
    images = load_images("sample[:30]")
    for name in ("a=1 [x].npy", "b.npy"):
        np.save(tmp_path / name, pixels_of(images))
    first, second, shifted = (
        loader_of(f"svhn={tmp_path / name}").take("svhn", 0, 20)
        for name in ("a=1 [x].npy", "b.npy", "b.npy[1:]")
    )
    assert first.description == second.description
    assert second.description != shifted.description
    assert first.load().hashes() == images.hashes()[:20]


def test_a_folder_of_classes_is_mixed_so_that_every_slice_has_them_all(tmp_path):
    images = load_images("sample[:300]")
    labelled = dict(zip(images.hashes(), images.labels.astype(str), strict=True))
    files = {f"{images.labels[n]}/{n}.png": encode(image) for n, image in enumerate(images)}
    loader = loader_of(
        f"cifar10={write_files(tmp_path / 'classes', files)}", folder=tmp_path / "own"
    )
    first, rest = (loader.take("cifar10", *ends).load() for ends in ((0, 100), (100, None)))
    assert len(set(first.labels)) == len(set(rest.labels)) == 10
    mixed = zip(first.hashes() + rest.hashes(), [*first.labels, *rest.labels], strict=True)
    assert dict(mixed) == labelled


def test_a_stand_in_is_named_and_gives_way_to_the_real_dataset():
    stand_in = loader_of("fashion=sample[:50]").take("svhn", 0, 50)
    real = loader_of("fashion=sample[:50]", "svhn=sample[50:100]").take("svhn", 0, 50)
    assert stand_in.substitution == "Fashion-MNIST for SVHN"
    assert stand_in.data == "sample[0:50]"
    assert real.substitution is None
    assert real.data == "sample[50:100]"


def test_images_that_cannot_be_had_come_with_the_reason(tmp_path):
    np.save(tmp_path / "plain.npy", pixels_of(load_images("sample[:30]")))
    loader = loader_of(f"cifar100={tmp_path / 'plain.npy'}")
    for images, reason in [
        (loader.take("svhn", 0, 10), "SVHN is not at hand (--data svhn=DATA)"),
        (loader.take("cifar100", 0, 10, "test"), "no test images (--data cifar100-test=DATA)"),
        (loader.take("stl10", 0, 10, labelled=True), "which stands in for STL-10, has no labels"),
        (loader.take("cifar100", -31, None), "has 30 images, which is too few"),
        (loader.take("cifar100", 30, 40, at_most=True), "has 30 images, which is too few"),
    ]:
        assert reason in images.missing_reason
