"""Several launderings in one go: first of the weights, and then of the output."""

import math
from dataclasses import dataclass

import numpy as np

from attacker_client.laundering import onnx_encoders, torch_encoders
from attacker_client.laundering.transforms import OutputMap, random_matrix
from encoderguard.arrays import Floats
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.onnx_encoder import OnnxEncoder
from encoderguard.encoders.spec import MAX_DIMENSION
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import DataError, EncoderError, EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.loop import Schedule


@dataclass(frozen=True)
class Recipe:
    """The steps are taken in the order of these fields."""

    prune: float = 0
    fine_tune: tuple[ImageSet, Schedule] | None = None
    linear_map: Floats | int | None = None
    """A d×k matrix, or the k of a random one."""
    shuffle: bool = False
    pad: int = 0
    scale: float = 1
    shift: float = 0

    def __post_init__(self) -> None:
        if not 0 <= self.prune < 1:
            raise EncoderGuardError(f"--prune is a share from 0 to below 1, not {self.prune}.")
        if not self.scale or not math.isfinite(self.scale) or not math.isfinite(self.shift):
            raise EncoderGuardError("--scale and --shift must be finite, and --scale not 0.")
        if not (self.prune or self.fine_tune or self.maps_the_output):
            raise EncoderGuardError("Name at least one laundering, such as --shuffle.")

    @property
    def maps_the_output(self) -> bool:
        moves = self.shuffle or self.pad or (self.scale, self.shift) != (1, 0)
        return bool(moves) or self.linear_map is not None


def launder(encoder: Encoder, recipe: Recipe, seed: int, progress: Progress = silent) -> Encoder:
    mapping = _output_map(recipe, encoder.spec.dimension, seed) if recipe.maps_the_output else None
    if isinstance(encoder, TorchEncoder):
        if recipe.prune:
            encoder = torch_encoders.prune(encoder, recipe.prune)
        if recipe.fine_tune:
            encoder = torch_encoders.fine_tune(
                encoder, *recipe.fine_tune, seed=seed, progress=progress
            )
        if mapping:
            encoder = torch_encoders.map_output(encoder, mapping)
    elif isinstance(encoder, OnnxEncoder):
        if recipe.fine_tune:
            raise EncoderError(f"{encoder.name} is ONNX, which cannot be fine-tuned.")
        if recipe.prune:
            encoder = onnx_encoders.prune(encoder, recipe.prune)
        if mapping:
            encoder = onnx_encoders.map_output(encoder, mapping)
    encoder.check()
    return encoder


def _output_map(recipe: Recipe, dimension: int, seed: int) -> OutputMap:
    generator = np.random.default_rng(derive_seed(seed, "laundering"))
    matrix = np.eye(dimension) if recipe.linear_map is None else recipe.linear_map
    if (matrix if isinstance(matrix, int) else matrix.shape[1]) + recipe.pad > MAX_DIMENSION:
        raise EncoderError(f"An embedding has at most {MAX_DIMENSION:,} dimensions. Ask for fewer.")
    if isinstance(matrix, int):
        matrix = random_matrix(dimension, matrix, generator)
    if len(matrix) != dimension:
        raise DataError(
            f"The matrix needs {dimension} rows, one a dimension, and has {len(matrix)}."
        )
    mapping = OutputMap.linear(matrix)
    if recipe.shuffle:
        mapping = mapping.shuffled(generator)
    return mapping.padded(recipe.pad, generator).transformed(recipe.scale, recipe.shift)
