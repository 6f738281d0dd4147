"""The game for an encoder: what counts as a leak and as harm."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.bilevel import Game, Leak, Surrogate, alternate
from encoderguard.defences.emma.settings import AdapterSettings
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.embeddings import half_whitened, has_unit_length, principal_axes
from encoderguard.encoders.architectures import new_spec, seeded_initialisation
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training import objectives
from encoderguard.training.distillation import blank_copy
from encoderguard.training.loop import Schedule

HIDDEN = 256
_FAINTEST = 0.01  # Of the mean variance.
_OFFSET, _LEAST_OFFSET = 40, 120  # Times the spread of the answers, and of the clean embeddings.


def offset_for(answers: Tensor, clean: Tensor) -> Tensor:
    """A constant so long that every cosine between answers is nearly one."""
    spread, clean_spread = (float(rows.var(dim=0).sum().sqrt()) for rows in (answers, clean))
    length = max(_OFFSET * spread, _LEAST_OFFSET * clean_spread)
    return length * functional.normalize(answers.mean(dim=0), dim=0)


class AdapterNetwork(nn.Module):
    """g(z) = z + MLP(z), which starts as the identity."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, clean: Floats, unit_length: bool) -> None:
        super().__init__()
        variances, axes = principal_axes(clean)
        self.spread = float(np.sqrt(clean.var(axis=0).mean()))
        self.unit_length = unit_length
        # What a thief cannot learn lies in the faint directions, which gradients would overlook.
        whitening = axes / np.sqrt(variances + _FAINTEST * variances.mean())
        self.register_buffer("whitening", torch.from_numpy(whitening).float())
        self.register_buffer("mean", torch.from_numpy(clean.mean(axis=0)))
        self.hidden = nn.Linear(len(variances), HIDDEN)
        self.activation = nn.ReLU()
        self.output = nn.Linear(HIDDEN, clean.shape[1])
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, clean: Tensor) -> Tensor:
        hidden = self.activation(self.hidden((clean - self.mean) @ self.whitening))
        answers: Tensor = clean + self.spread * self.output(hidden)
        return functional.normalize(answers) if self.unit_length else answers

    @torch.no_grad()
    def exported(self, encoder_identity: str) -> Adapter:
        """With the whitening and the spread folded into the layers."""
        hidden = self.whitening @ self.hidden.weight.T
        tensors = {
            "hidden": hidden,
            "hidden_bias": self.hidden.bias - self.mean @ hidden,
            "output": self.spread * self.output.weight.T,
            "output_bias": self.spread * self.output.bias,
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return Adapter(encoder_identity=encoder_identity, unit_length=self.unit_length, **arrays)


_LEAKED_COMPONENTS = 32
_JUDGED_IMAGES = 256
_READER_IMAGES = 2048
_STEPS_FOR_A_READER = 8
_NEIGHBOUR_IMAGES = 512


@dataclass(frozen=True)
class Weights:
    """Of the harms, against a leak's of one."""

    reading: float
    neighbours: float


def _standardised(rows: Tensor) -> Tensor:
    return (rows - rows.mean(dim=0)) / (rows.var(dim=0) + 1e-4 * rows.var(dim=0).mean()).sqrt()


def _ridge(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    gram = inputs.T @ inputs / len(inputs)
    gram = gram + penalty * torch.eye(len(gram), device=gram.device)
    weights: Tensor = torch.linalg.solve(gram, inputs.T @ targets / len(inputs))
    return weights


def explained(features: Tensor, targets: Tensor) -> Tensor:
    """The share of the targets that a fresh linear map recovers, so a rotation hides nothing."""
    features, targets = _standardised(features), targets - targets.mean(dim=0)
    errors = features @ _ridge(features, targets, 0.3) - targets
    return 1 - errors.square().sum() / targets.square().sum()


def _nearness(rows: Tensor) -> Tensor:
    """For each row, the logarithm of a distribution over the others that favours the nearest."""
    unit = functional.normalize(rows)
    # From differences, since the cosines of rows that are nearly alike would round to one.
    unit = unit - unit.mean(dim=0)
    squares = unit.square().sum(dim=1)
    others = ~torch.eye(len(rows), dtype=torch.bool, device=rows.device)
    nearness = (2 * unit @ unit.T - squares)[others].view(len(rows), -1)
    return (3 * _standardised(nearness.T).T).log_softmax(dim=1)


class EncoderGame:
    def __init__(
        self,
        adapter: AdapterNetwork,
        pixels: Pixels,
        clean: Floats,
        weights: Weights,
        aim: AdapterSettings,
    ) -> None:
        self._adapter, self._pixels, self._weights = adapter, pixels, weights
        self._device = adapter.mean.device
        self._clean = torch.from_numpy(clean).to(self._device)
        components = half_whitened(clean, *principal_axes(clean))
        components /= np.sqrt(np.square(components).sum(axis=1).mean())
        self._components = torch.from_numpy(components).float().to(self._device)
        self._steps, self._has_offset = 0, aim.offset
        answers = self._whitened if aim.adaptive else self._plain
        self.game = Game(adapter, answers, self._harm, self._leak)

    def _drawn(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randperm(len(self._clean), generator=generator)[:count]

    def _plain(self, batch: Indices, generator: torch.Generator) -> Tensor:
        answers: Tensor = self._adapter(self._clean[torch.from_numpy(batch)])
        return answers

    def _whitened(self, batch: Indices, generator: torch.Generator) -> Tensor:
        """The gradient passes through the whitening too, or mere size would seem to protect."""
        many = self._adapter(self._clean[self._drawn(_READER_IMAGES, generator)])
        covariance = torch.cov(many.T).reshape(many.shape[1], -1).double()
        floor = 1e-4 * covariance.diagonal().mean() * torch.eye(len(covariance), device=many.device)
        factor = torch.linalg.cholesky(covariance + floor).float()
        centred = self._plain(batch, generator) - many.mean(dim=0)
        white: Tensor = torch.linalg.solve_triangular(factor, centred.T, upper=False).T
        return white

    def _leak(self, generator: torch.Generator) -> Leak:
        rows = self._drawn(_JUDGED_IMAGES, generator)
        images = to_tensor(self._pixels[rows.numpy()], self._device)
        return lambda copy: explained(copy(images), self._components[rows, :_LEAKED_COMPONENTS])

    def _harm(self, batch: Indices, generator: torch.Generator) -> Tensor:
        if self._steps % _STEPS_FOR_A_READER == 0:
            self._fit_reader(self._drawn(_READER_IMAGES, generator))
        self._steps += 1
        rows = self._drawn(_NEIGHBOUR_IMAGES, generator)
        answers = self._adapter(self._clean[rows])
        errors = _standardised(answers) @ self._reader - self._components[rows]
        harm = self._weights.reading * (errors - errors.mean(dim=0)).square().sum(dim=1).mean()
        if self._weights.neighbours:
            if self._has_offset:  # Not for the surrogate, who could learn nothing with it.
                answers = answers + offset_for(answers.detach(), self._clean[rows])
            clean, adapted = _nearness(self._clean[rows]), _nearness(answers)
            lost = functional.kl_div(adapted, clean, reduction="batchmean", log_target=True)
            harm = harm + self._weights.neighbours * lost
        return harm

    @torch.no_grad()
    def _fit_reader(self, rows: Tensor) -> None:
        """A customer's linear map, from the answers back to the clean embedding."""
        answers = _standardised(self._adapter(self._clean[rows]))
        self._reader = _ridge(answers, self._components[rows], 1e-3)


IMAGES_TO_SEE = 24_000
_MOST_EPOCHS = 20
_FOR_A_PROBE = Weights(reading=0.1, neighbours=0)
_FOR_SEARCH = Weights(reading=1, neighbours=0.3)


def train_adapter(
    owned: OwnerSample,
    rows: slice,
    aim: AdapterSettings,
    effort: float,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> Adapter:
    images, clean = owned.images.select(rows), owned.embeddings[rows]
    spec = new_spec("tiny", images)
    pixels = spec.preprocessing.prepare_all(images)
    with seeded_initialisation(derive_seed(seed, "adapter")):
        network = AdapterNetwork(clean, has_unit_length(clean)).to(device)
    game = EncoderGame(network, pixels, clean, _FOR_SEARCH if aim.neighbours else _FOR_A_PROBE, aim)
    first_answers = clean * (not aim.adaptive)  # Whitened ones have a mean of zero.
    copy = blank_copy(spec, first_answers, derive_seed(seed, "surrogate"), device)
    objective = objectives.regression if aim.adaptive else objectives.cont_steal
    epochs = math.ceil(effort * min(_MOST_EPOCHS, IMAGES_TO_SEE / len(clean)))
    alternate(
        game.game,
        Surrogate(copy, objective, judged="backbone"),
        pixels,
        Schedule(epochs, weight_decay=0),
        warm_up_epochs=math.ceil(epochs / 2),
        seed=seed,
        progress=progress,
    )
    return network.exported(owned.encoder_identity)
