"""Victims that differ from the usual one in their loss, temperature or dimension."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from encoderguard.devices import resolve_device
from encoderguard.encoders.architectures import build_network, new_spec
from encoderguard.encoders.bundle import save_bundle
from encoderguard.encoders.spec import EncoderSpec, HeadLayer
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import reopen_images
from encoderguard.training.loop import Schedule, TrainingRun
from encoderguard.training.simclr import DEFAULT_TEMPERATURE, fit_simclr
from encoderguard.training.supervised import fit_supervised
from workbench.reproduce.steps.arbitration import EnrolStep
from workbench.reproduce.steps.base import StepContext
from workbench.reproduce.steps.models import ModelStep, TrainOptions


@dataclass(frozen=True)
class VariedVictimStep(ModelStep):
    """Trains an encoder on the half of a pool that an enrolment lets its owner train on."""

    title_format = "training a {loss} encoder on {enrolment.pool.title}"
    description_format = (
        "Varied(enrolment={enrolment}, options={options}, loss={loss}, "
        "temperature={temperature}, dimension={dimension})"
    )

    enrolment: EnrolStep
    options: TrainOptions
    loss: Literal["SimCLR", "supervised"] = "SimCLR"
    temperature: float = DEFAULT_TEMPERATURE
    """The temperature of SimCLR's loss."""
    dimension: int | None = None
    """The width of one more layer that ends the encoder. None leaves the architecture as it is."""

    def pool_and_members(self, context: StepContext) -> tuple[ImageSet, NDArray[np.bool_]]:
        """Return the pool with its labels, and whether the owner may train on each image."""
        allowed = reopen_images(self.enrolment.training_set(context)).hashes()
        pool = self.enrolment.pool.load()
        return pool, np.isin(pool.hashes(), allowed)

    def _spec(self, images: ImageSet) -> EncoderSpec:
        spec = new_spec(self.options["architecture"], images)
        if self.dimension is None:
            return spec
        # Without the ReLU, a wide layer would span no more directions than the backbone's output.
        layers = (
            HeadLayer(kind="linear", width=self.dimension),
            HeadLayer(kind="batch_norm", width=self.dimension),
            HeadLayer(kind="relu", width=self.dimension),
        )
        return EncoderSpec.of(**dict(spec) | {"head_layers": layers, "dimension": self.dimension})

    @override
    def run(self, context: StepContext) -> None:
        pool, is_member = self.pool_and_members(context)
        images = pool.select(np.flatnonzero(is_member))
        seed, options = self.own_seed(context), self.options
        spec, device = self._spec(images), resolve_device(context.device)
        encoder = TorchEncoder(spec, build_network(spec, seed), name="The victim", device=device)
        schedule = Schedule(options["epochs"], options["batch_size"], options["learning_rate"])
        training = TrainingRun(schedule, seed, context.progress)
        if self.loss == "supervised":
            fit_supervised(encoder, images, training)
        else:
            fit_simclr(encoder, images, training, temperature=self.temperature)
        save_bundle(encoder, self.bundle(context), force=True)
