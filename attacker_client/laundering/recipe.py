"""Several launderings in one go: first those of the weights, and then those of the output."""

import math
from dataclasses import dataclass, field

import numpy as np

from attacker_client.laundering import onnx_encoders, torch_encoders
from attacker_client.laundering.transforms import OutputMap, principal_map
from encoderguard.arrays import Floats
from encoderguard.embeddings import MAX_DIMENSION
from encoderguard.encoders.encoder import Encoder, warn_of_dropped_text_tower
from encoderguard.encoders.onnx_encoder import OnnxEncoder
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import DataError, EncoderError, EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, as_stage, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.loop import Schedule, TrainingRun


@dataclass(frozen=True)
class Recipe:
    """The launderings to apply to an encoder. They are applied in the order of these fields."""

    prune: float = 0
    """The share of each layer's weights to set to zero, the smallest first."""
    fine_tune: tuple[ImageSet, Schedule] | None = None
    """The images and the schedule with which to train the encoder further."""
    supervised: bool = field(default=False, kw_only=True)
    """Whether `fine_tune` trains on the images' labels, and not with SimCLR."""
    fit_on: ImageSet | None = field(default=None, kw_only=True)
    """The images whose embeddings give the principal axes for `keep_components` and `whiten`."""
    keep_components: int | None = field(default=None, kw_only=True)
    """The number of leading principal components that become the embedding, or None for all."""
    whiten: bool = field(default=False, kw_only=True)
    """Whether to give each principal component a variance of one, and rotate them at random."""
    linear_map: Floats | int | None = None
    """A d×k matrix to multiply the embedding by, or just k for a random matrix."""
    shuffle: bool = False
    """Whether to permute the embedding's dimensions."""
    pad: int = 0
    """The number of zeros to insert into the embedding, at random places."""
    scale: float = 1
    """The factor by which every value of the embedding is multiplied."""
    shift: float = 0
    """The amount that is added to every value of the embedding."""

    def __post_init__(self) -> None:
        if not 0 <= self.prune < 1:
            raise EncoderGuardError(f"--prune is a share from 0 to below 1, not {self.prune}.")
        if not self.scale or not math.isfinite(self.scale) or not math.isfinite(self.shift):
            raise EncoderGuardError("--scale and --shift must be finite, and --scale not 0.")
        if self.supervised and not self.fine_tune:
            raise EncoderGuardError("--supervised does nothing by itself. Add --fine-tune DATA.")
        if (self.fit_on is not None) != (self.whiten or self.keep_components is not None):
            raise EncoderGuardError(
                "--whiten and --keep-components need --fit-on DATA, which needs one of them."
            )
        if not (self.prune or self.fine_tune or self.fit_on or self.maps_the_output):
            raise EncoderGuardError("Name at least one laundering, such as --shuffle.")

    @property
    def maps_the_output(self) -> bool:
        """Whether any of the steps from `linear_map` on changes the embedding."""
        is_rescaled = self.scale != 1 or self.shift != 0
        return self.linear_map is not None or self.shuffle or self.pad != 0 or is_rescaled


def launder(encoder: Encoder, recipe: Recipe, seed: int, progress: Progress = silent) -> Encoder:
    """Return a new encoder with the recipe's launderings applied. `seed` fixes their randomness."""
    dimension = encoder.spec.dimension
    if (recipe.keep_components or 0) > dimension:
        raise EncoderError(f"{encoder.name} has {dimension} dimensions. Lower --keep-components.")
    if recipe.maps_the_output and (recipe.keep_components or not recipe.whiten):
        # The map's input size is known already, so an unfit map is refused before any training.
        _output_map(recipe, recipe.keep_components or dimension, seed)
    warn_of_dropped_text_tower(encoder, "Laundering")
    encoder = _change_weights(encoder, recipe, seed, progress)
    if recipe.fit_on:
        embeddings = encoder.embed(recipe.fit_on, as_stage(progress, "Finding the components"))
        matrix = principal_map(embeddings, recipe.keep_components, whiten=recipe.whiten, seed=seed)
        encoder = _map_output(encoder, OutputMap.linear(matrix))
    if recipe.maps_the_output:
        encoder = _map_output(encoder, _output_map(recipe, encoder.spec.dimension, seed))
    encoder.check()
    return encoder


def _change_weights(encoder: Encoder, recipe: Recipe, seed: int, progress: Progress) -> Encoder:
    """Return the encoder pruned and fine-tuned, as far as the recipe says."""
    if isinstance(encoder, OnnxEncoder):
        if recipe.fine_tune:
            raise EncoderError(f"{encoder.name} is ONNX, which cannot be fine-tuned.")
        return onnx_encoders.prune(encoder, recipe.prune) if recipe.prune else encoder
    assert isinstance(encoder, TorchEncoder)
    if recipe.prune:
        encoder = torch_encoders.prune(encoder, recipe.prune)
    if recipe.fine_tune:
        images, schedule = recipe.fine_tune
        training = TrainingRun(schedule, seed, progress)
        encoder = torch_encoders.fine_tune(encoder, images, training, supervised=recipe.supervised)
    return encoder


def _map_output(encoder: Encoder, mapping: OutputMap) -> Encoder:
    if isinstance(encoder, OnnxEncoder):
        return onnx_encoders.map_output(encoder, mapping)
    assert isinstance(encoder, TorchEncoder)
    return torch_encoders.map_output(encoder, mapping)


def _output_map(recipe: Recipe, dimension: int, seed: int) -> OutputMap:
    """Compose the recipe's steps from `linear_map` on into one affine map.

    Shuffling, padding and transforming are the obfuscations of Dziedzic et al. (2022).
    """
    generator = np.random.default_rng(derive_seed(seed, "laundering"))
    matrix = np.eye(dimension) if recipe.linear_map is None else recipe.linear_map
    outputs = matrix if isinstance(matrix, int) else matrix.shape[1]
    if outputs + recipe.pad > MAX_DIMENSION:
        raise EncoderError(f"An embedding has at most {MAX_DIMENSION:,} dimensions. Ask for fewer.")
    if isinstance(matrix, int):  # At this scale, a random matrix keeps lengths on average.
        matrix = generator.normal(scale=outputs**-0.5, size=(dimension, outputs))
    if len(matrix) != dimension:
        raise DataError(
            f"The matrix needs {dimension} rows, one for each dimension, and has {len(matrix)}."
        )
    if recipe.shuffle:
        matrix = matrix[:, generator.permutation(outputs)]
    padded = np.insert(matrix, generator.integers(outputs + 1, size=recipe.pad), 0, axis=1)
    return OutputMap.linear(padded).transformed(recipe.scale, recipe.shift)
