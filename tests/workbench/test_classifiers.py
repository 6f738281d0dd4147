"""The `emma` command, for a classifier."""

import stat
from pathlib import Path

import numpy as np
import pytest

from encoderguard import load_images
from encoderguard.classifiers.head import accuracy
from encoderguard.defences.emma.transition import Transition
from tests.harness.samples import pixels_of


@pytest.mark.slow
def test_emma_keeps_to_the_stated_loss_on_other_images(cli, classifier_folder, classifier):
    command = ["emma", classifier_folder, "sample[2000:4000]", "--out", "t", "--effort", 0.05]
    finished = cli.run(*command, "--max-drop", 4, "--ties", 2)
    assert "groups of 2" in finished.out
    assert "was trained on" not in finished.err
    (transition := Transition.load(Path("t"))).require_made_for(classifier.head)
    others = load_images("sample[-3000:]")
    clean, answers = (rows := classifier.classify(others)), transition.apply(rows)
    assert 0.5 < accuracy(clean, others.labels) - accuracy(answers, others.labels) < 4.5
    assert np.abs(answers - clean).sum(axis=1).mean() > 0.8
    assert stat.S_IMODE(Path("t/transition.json").stat().st_mode) == 0o600
    assert "--force" in cli.refusal(*command)


def test_emma_says_when_its_images_cannot_measure_the_loss(cli, classifier_folder, bundle):
    np.save("bare.npy", pixels_of(load_images("sample[:100]")))
    command = ["bare.npy", "--out", "t", "--effort", 0.05]
    finished = cli.run("emma", classifier_folder, *command)
    assert "every changed top label counts" in finished.err
    assert "was trained on" in finished.err
    assert "Same top label" in finished.out
    assert "is a classifier" in cli.refusal("emma", classifier_folder, *command, "--adaptive")
    assert "is for a classifier" in cli.refusal("emma", bundle, *command, "--ties", 2)
