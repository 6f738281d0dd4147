"""Estimates of how long an audit's steps will take, from a brief timing of each kind of work."""

import timeit
from collections.abc import Callable
from functools import cached_property

import numpy as np

from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import Attack
from encoderguard.defences.emma import adapter_game, transition_game
from encoderguard.defences.owner_sample import MAX_IMAGES
from encoderguard.encoders.architectures import build_network
from encoderguard.encoders.torch_encoder import move_to_device
from encoderguard.images.tensors import to_tensor
from workbench.audit.defences import ENCODER_EMMA_OPTIONS
from workbench.audit.inputs import AuditInputs
from workbench.audit.measurements.base import MAX_TEST_IMAGES
from workbench.audit.measurements.encoder import MAX_TRAIN_IMAGES

# The number of images in the batches that are timed.
_TRAINING_BATCH, _EMBEDDING_BATCH = 64, 8
# The seconds that each image adds to a linear probe, and to a request.
_PROBE_SECONDS, _REQUEST_SECONDS = 6e-4, 4e-4
# The time of each kind of training, as a multiple of the time of training a bare network.
_THIEF_FACTOR, _SIMCLR_FACTOR, _EMMA_FACTOR, _GENERATOR_FACTOR = 1.2, 3, 8, 2


def _time(work: Callable[[], object]) -> float:
    """Return the seconds of the fastest of three runs."""
    return min(timeit.repeat(work, repeat=3, number=1))


class Estimator:
    """Estimates the seconds that each kind of step takes on this machine."""

    def __init__(self, inputs: AuditInputs) -> None:
        self._inputs, self._plan = inputs, inputs.plan
        self._test_images = min(MAX_TEST_IMAGES, len(inputs.test))
        self._task_images = min(MAX_TRAIN_IMAGES, len(inputs.train)) + self._test_images
        self._linear_probe = 0 if inputs.head else self._task_images * _PROBE_SECONDS
        """The seconds of one linear probe. A classifier's audit fits none."""

    def mark(self) -> float:
        """Estimate the fitting of the mark, with its seed's share of embedding every image."""
        return self._embedding_for_all_seeds / len(self._plan.seeds) + 2 * self._linear_probe

    def flows(self) -> float:
        """Estimate the learning of a classifier's EMMA."""
        return self._emma(transition_game.IMAGES_TO_SEE)

    def fitting(self, part: str) -> float:
        """Estimate the fitting of one part of a defence."""
        if self._inputs.head:
            return 0.5
        training = self._emma(adapter_game.IMAGES_TO_SEE) if part in ENCODER_EMMA_OPTIONS else 0
        return 0 if ":" in part else training + 3 * self._linear_probe

    def customers(self, *, is_first_step: bool) -> float:
        """Estimate the customers' step. As an audit's first, it includes embedding every image."""
        largest = self._plan.budgets[-1]
        if not self._inputs.head:
            return self._linear_probe + (self._task_images + largest) * _REQUEST_SECONDS
        embedding = self._embedding_uncached(MAX_IMAGES, largest) if is_first_step else 0
        return self._test_images * _REQUEST_SECONDS + embedding

    def theft(self, attack: Attack, queries: int, epochs: int) -> float:
        """Estimate a theft, from its first query to the copy's score."""
        seconds = queries * (epochs * _THIEF_FACTOR * self._copy_training + _REQUEST_SECONDS)
        if attack.is_data_free:
            seconds += queries * _GENERATOR_FACTOR * self._copy_training + self._embedding(queries)
        return seconds + self._linear_probe

    def floor(self, images: int, epochs: int) -> float:
        """Estimate the training and scoring of the encoder that a thief gets without queries."""
        return images * epochs * _SIMCLR_FACTOR * self._copy_training + self._linear_probe

    def _emma(self, images_at_full_effort: int) -> float:
        return images_at_full_effort * self._plan.effort * _EMMA_FACTOR * self._training("tiny")

    @cached_property
    def _copy_training(self) -> float:
        return self._training(self._plan.architecture)

    def _training(self, architecture: str) -> float:
        """Time the forward and backward pass of a bare network, in seconds for one image."""
        device = self._inputs.encoder.device
        spec = copies.InitialCopy.of(architecture, self._inputs.queries, None, device).spec
        network = move_to_device(build_network(spec), device).train()
        side = spec.preprocessing.input_size
        count = max(2, min(_TRAINING_BATCH, _TRAINING_BATCH * 64**2 // side**2))
        images = to_tensor(np.zeros((count, side, side, 3), np.uint8), device)

        def step() -> float:
            (loss := network(images).sum()).backward()
            return float(loss.item())

        return _time(step) / count

    @cached_property
    def _embedding_for_all_seeds(self) -> float:
        seeds, largest = len(self._plan.seeds), self._plan.budgets[-1]
        return self._embedding_uncached(seeds * (MAX_IMAGES + MAX_TRAIN_IMAGES), seeds * largest)

    def _embedding_uncached(self, train: int, queries: int) -> float:
        """Estimate embedding the test images and up to so many others, less those in the cache."""
        inputs = self._inputs
        others = min(train, len(inputs.train)) + min(queries, len(inputs.queries))
        return self._embedding(max(0, self._test_images + others - len(inputs.caching_encoder)))

    def _embedding(self, images: int) -> float:
        encoder = self._inputs.encoder
        side = encoder.spec.preprocessing.input_size
        pixels = np.zeros((_EMBEDDING_BATCH, side, side, 3), np.uint8)
        return images * _time(lambda: encoder.embed_prepared(pixels)) / _EMBEDDING_BATCH
