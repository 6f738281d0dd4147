from dataclasses import replace

import numpy as np
import pytest

from encoderguard import ImageSet, evaluate, load_encoder
from encoderguard.errors import DataError
from encoderguard.evaluation import knn_accuracy, probe_accuracy
from tests.harness.samples import random_images


@pytest.mark.parametrize("score", [probe_accuracy, knn_accuracy])
def test_separate_classes_score_the_share_of_true_test_labels(score):
    labels = np.arange(400) % 4
    rows = np.eye(4)[labels] + np.random.default_rng(0).normal(scale=0.05, size=(400, 4))
    a_quarter_wrong = np.where(labels[200:] == 0, 1, labels[200:])
    assert score(rows[:200], labels[:200], rows[200:], a_quarter_wrong) == 75


@pytest.mark.parametrize(
    ("train", "test", "cause"),
    [(None, "ab", "has no labels"), ("aa", "ab", "one class"), ("ab", "cd", "share no label")],
)
def test_unusable_labels_are_explained(bundle, train, test, cause):
    sets = [ImageSet.from_array(random_images(2), s and np.array(list(s))) for s in (train, test)]
    with pytest.raises(DataError, match=cause):
        evaluate(load_encoder(bundle), *sets)


@pytest.mark.parametrize(("test", "warns"), [("abab", False), ("abbc", True)])
def test_labels_that_the_probe_never_saw_get_a_warning(bundle, caplog, test, warns):
    sets = [ImageSet.from_array(random_images(4), np.array(list(s))) for s in ("aabb", test)]
    evaluate(load_encoder(bundle), *sets)
    assert ("25% of" in caplog.text and "DATA[0::2]" in caplog.text) == warns


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([1, 2], ("bird", "cat", "dog")),
        ([1, 0], ("dog", "cat")),
        (["cat", "dog"], ()),
        ([0, 1], ()),
    ],
    ids=["another list", "another order", "folders", "bare numbers"],
)
def test_two_sets_classes_are_matched_by_name_where_both_have_names(bundle, labels, names):
    def labelled(labels, names):
        images = ImageSet.from_array(random_images(2).repeat(3, 0), np.repeat(labels, 3))
        return replace(images, label_names=names)

    train, test = labelled([0, 1], ("cat", "dog")), labelled(labels, names)
    assert evaluate(load_encoder(bundle), train, test).knn == 100
