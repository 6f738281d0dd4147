import stat
from pathlib import Path

import numpy as np
import pytest

from encoderguard import load_encoder, load_images
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.utility import CustomerTask
from encoderguard.similarity.alignment import linear_cka


@pytest.mark.slow
def test_an_adapter_keeps_to_the_stated_cost_on_other_images(cli, bundle):
    encoder, others = load_encoder(bundle), load_images("sample[-2000:]")
    task = CustomerTask.of(encoder.embed(others), others.labels, slice(600), slice(600, None))
    clean, likeness = task.utility(task.train, task.test), {}
    for name, more in (("probe", []), ("search", ["--keep-neighbours"])):
        command = ["emma", bundle, "sample[:1000]", "--out", name, "--max-drop", 4, *more]
        result, adapter = cli.json(*command, "--effort", 0.1), Adapter.load(Path(name))
        assert result["identity"] == adapter.identity
        assert result["images"] == 200
        assert adapter.encoder_identity == encoder.identity
        adapted = task.utility(adapter.apply(task.train), adapter.apply(task.test))
        assert clean.probe - adapted.probe < 4
        likeness[name] = linear_cka(task.test, adapter.apply(task.test))
    assert clean.knn - adapted.knn < 4
    assert likeness["probe"] < min(likeness["search"], 0.9)
    assert stat.S_IMODE(Path("search/adapter.json").stat().st_mode) == 0o600


def test_emma_works_without_labels_and_says_so(cli, bundle):
    np.save("bare.npy", np.stack(list(load_images("sample[:150]"))))
    command = ["emma", bundle, "bare.npy", "--out", "a", "--effort", 0.1, "--max-drop", 50]
    text = cli.text(*command, "--adaptive", "--no-offset")
    assert "clusters of the embeddings stood in" in text
    assert text.endswith("--emma a\n")
    clean = load_encoder(bundle).embed(load_images("bare.npy"))
    answers = Adapter.load(Path("a")).apply(clean)
    assert np.linalg.norm(answers.mean(axis=0)) < 20 * np.linalg.norm(answers.std(axis=0))
    assert "--force" in cli.refusal(*command)


def test_the_fewest_images_and_a_class_of_one_are_enough(cli, bundle):
    np.savez("few.npz", images=np.stack(list(load_images("sample[:50]"))), labels=np.arange(50) > 0)
    for seed in range(3):
        command = ["emma", bundle, "few.npz", "--out", seed, "--effort", 0.05, "--seed", seed]
        assert cli.json(*command, "--max-drop", 50)["images"] == 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sample[:20]"], "at least 50 distinct images"),
        (["sample", "--max-drop", "nan"], "--max-drop"),
        (["sample", "--max-drop", -1], "--max-drop"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(cli, bundle, arguments, cause):
    assert cause in cli.refusal("emma", bundle, *arguments, "--out", "a")
    assert not Path("a").exists()
