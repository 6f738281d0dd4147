import pytest

from encoderguard import (
    EncoderGuardError,
    Schedule,
    evaluate,
    load_encoder,
    load_images,
    train_simclr,
)
from encoderguard.progress import silent
from encoderguard.training.checkpoint import Checkpoint
from encoderguard.training.loop import TrainingRun
from encoderguard.training.simclr import fit_simclr

IMAGES = load_images("sample[:33]")
SCHEDULE = Schedule(epochs=4, batch_size=16)


def interrupt(checkpoint):
    def stop_midway(stage, done, total):
        if stage == "Training" and done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_simclr(IMAGES, SCHEDULE, device="cpu", checkpoint=checkpoint, progress=stop_midway)


def test_a_resumed_run_skips_what_was_done_and_ends_with_the_same_weights(tmp_path):
    checkpoint, steps = Checkpoint.in_folder(tmp_path), []
    interrupt(checkpoint)
    resumed = train_simclr(
        IMAGES, SCHEDULE, device="cpu", checkpoint=checkpoint, progress=lambda *at: steps.append(at)
    )
    assert ("Training", 1, 12) not in steps
    assert ("Training", 12, 12) in steps
    assert resumed.identity == train_simclr(IMAGES, SCHEDULE, device="cpu").identity
    assert resumed.identity != train_simclr(IMAGES, SCHEDULE, device="cpu", seed=1).identity


def test_another_runs_checkpoint_is_neither_used_nor_lost(tmp_path):
    interrupt(Checkpoint.in_folder(tmp_path))
    others = load_images("sample[1:34]")
    with pytest.raises(EncoderGuardError, match="other data or settings"):
        train_simclr(others, SCHEDULE, checkpoint=Checkpoint.in_folder(tmp_path))
    forced = Checkpoint.in_folder(tmp_path, force=True)
    restarted = train_simclr(others, SCHEDULE, device="cpu", checkpoint=forced)
    assert restarted.identity == train_simclr(others, SCHEDULE, device="cpu").identity


def test_the_temperature_changes_the_weights_and_the_checkpoint(tmp_path):
    def train(checkpoint=None, **options):
        encoder = train_simclr(IMAGES, Schedule(0), device="cpu")
        fit_simclr(encoder, IMAGES, TrainingRun(SCHEDULE, 0, silent, checkpoint), **options)
        return encoder.embed(IMAGES).tobytes()

    assert train() == train(temperature=0.2) != train(temperature=0.5)
    interrupt(Checkpoint.in_folder(tmp_path))
    with pytest.raises(EncoderGuardError, match="other data or settings"):
        train(Checkpoint.in_folder(tmp_path), temperature=0.5)


def test_training_beats_no_training(bundle):
    sets = load_images("sample[1000:3000]"), load_images("sample[3000:5000]")
    trained = load_encoder(bundle)
    gain = evaluate(trained, *sets).knn - evaluate(trained.untrained(0), *sets).knn
    assert gain > 2


def test_divergence_is_reported():
    with pytest.raises(EncoderGuardError, match="diverged"):
        train_simclr(IMAGES, Schedule(4, 16, learning_rate=1e30))
