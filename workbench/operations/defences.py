"""Fitting a defence to an owner's model and images, and saving it for `serve`."""

from pathlib import Path

from encoderguard.classifiers.classifier import load_classifier
from encoderguard.classifiers.head import find_head
from encoderguard.defences.coverage.calibration import Calibration, calibrate_grid
from encoderguard.defences.emma.adapter import ADAPTER_FILE, warn_of_spoilt_text_search
from encoderguard.defences.emma.adapter_search import AdapterResult, find_adapter
from encoderguard.defences.emma.settings import DEFAULT_TIES, AdapterSettings
from encoderguard.defences.emma.transition import TRANSITION_FILE
from encoderguard.defences.emma.transition_search import TransitionResult, find_transition
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.images.loader import load_images
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import check_output_file


class FittedAdapter(AdapterResult):
    """An adapter's result, with whether its cost was measured by labels or else by clusters."""

    labelled: bool


def fit_emma(
    model: str | Path,
    data: str | Path,
    out: Path,
    settings: AdapterSettings,
    *,
    ties: int | None = None,
    effort: float,
    run: RunOptions,
) -> FittedAdapter | TransitionResult:
    """Fit EMMA into the folder `out`: an adapter for an encoder, or a matrix for a classifier.

    A classifier takes `ties`, and of the `settings` only `max_drop`.
    """
    seed, progress = run.seed, run.progress
    if find_head(model):
        if settings != AdapterSettings(max_drop=settings.max_drop):
            raise EncoderGuardError(
                f"{model} is a classifier. Drop --keep-neighbours, --adaptive and --no-offset."
            )
        check_output_file(out / TRANSITION_FILE, force=run.force)
        images, classifier = (
            load_images(data, skip_unreadable=run.skip_unreadable),
            load_classifier(model, device=run.device),
        )
        matrix = find_transition(
            classifier, images, settings.max_drop, ties or DEFAULT_TIES, effort, seed, progress
        )
        matrix.transition.write(out / TRANSITION_FILE, mode=0o600)
        return matrix
    if ties:
        raise EncoderGuardError(f"--ties is for a classifier, and {model} is not one.")
    check_output_file(out / ADAPTER_FILE, force=run.force)
    images, encoder = (
        load_images(data, skip_unreadable=run.skip_unreadable),
        load_encoder(model, device=run.device),
    )
    if encoder.text_tower:
        warn_of_spoilt_text_search(encoder.name)
    sample = OwnerSample.of(encoder, images, seed, progress)
    result = find_adapter(sample, settings, effort, seed, encoder.device, progress)
    result.adapter.write(out / ADAPTER_FILE, mode=0o600)
    return FittedAdapter(**dict(result), labelled=sample.is_labelled)


def calibrate_coverage(
    encoder: str, data: str, out: Path, *, queries: int, run: RunOptions
) -> Calibration:
    """Write the coverage file `out`, which spares a narrow customer for so many `queries`."""
    check_output_file(out, force=run.force)
    images, loaded = (
        load_images(data, skip_unreadable=run.skip_unreadable),
        load_encoder(encoder, device=run.device),
    )
    sample = OwnerSample.of(loaded, images, run.seed, run.progress)
    calibration = calibrate_grid(sample, queries, run.seed)
    calibration.grid.write(out, mode=0o600)
    return calibration
