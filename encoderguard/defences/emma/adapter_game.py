"""Training an encoder's adapter against a `tiny` surrogate: what counts as leak and as harm.

The harm is the error of the **reader**: a customer's linear map from the answers back to the clean
embedding.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.adapter_network import AdapterNetwork
from encoderguard.defences.emma.bilevel import Game, Leak, Surrogate, train_alternately
from encoderguard.defences.emma.settings import AdapterSettings
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.embeddings import half_whitened, has_unit_length, principal_axes
from encoderguard.encoders.architectures import new_spec
from encoderguard.encoders.networks import seeded_initialisation
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training import objectives
from encoderguard.training.distillation import blank_copy
from encoderguard.training.loop import Schedule, TrainingRun

IMAGES_TO_SEE = 24_000
"""How many images training goes through at an effort of 1, counting each once for each epoch."""
_MAX_EPOCHS = 20

_LEAKED_COMPONENTS = 32  # The leak is measured on the leading clean principal components.
_LEAK_IMAGES = 256
_HARM_IMAGES = 512
_FIT_IMAGES = 2048  # For fitting the reader, and an adaptive surrogate's whitening.
_STEPS_PER_READER = 8

# The weights of the harm's terms, where the leak has a weight of one.
_READER_WEIGHT_ALONE = 0.1  # Where neighbours need not be kept.
_READER_WEIGHT, _NEIGHBOURS_WEIGHT = 1, 0.3

# The offset's least length, as multiples of the answers' and of the clean embeddings' spread.
_OFFSET_IN_ANSWER_SPREADS, _OFFSET_IN_CLEAN_SPREADS = 40, 120


def train_adapter(
    sample: OwnerSample,
    rows: slice,
    settings: AdapterSettings,
    effort: float,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> Adapter:
    """Train an adapter on these rows of the sample. `effort` multiplies the epochs."""
    images, clean = sample.images.select(rows), sample.embeddings[rows]
    spec = new_spec("tiny", images)
    pixels = spec.preprocessing.prepare_all(images)
    with seeded_initialisation(derive_seed(seed, "adapter")):
        network = AdapterNetwork(clean, has_unit_length(clean)).to(device)
    game = _AdapterGame(network, pixels, clean, settings).game
    # The copy starts at the mean of its answers, and whitened answers have a mean of zero.
    first_answers = np.zeros_like(clean) if settings.adaptive else clean
    copy = blank_copy(spec, first_answers, derive_seed(seed, "surrogate"), device)
    objective = objectives.regression if settings.adaptive else objectives.cont_steal
    surrogate = Surrogate(copy, objective, measured_part="backbone")
    epochs = math.ceil(effort * min(_MAX_EPOCHS, IMAGES_TO_SEE / len(clean)))
    training = TrainingRun(Schedule(epochs, weight_decay=0), seed, progress)
    train_alternately(game, surrogate, pixels, training, warm_up_epochs=math.ceil(epochs / 2))
    return network.exported(sample.encoder_identity)


class _AdapterGame:
    """Builds the `Game` of an adapter, from N preprocessed images and their clean embeddings."""

    def __init__(
        self, adapter: AdapterNetwork, pixels: Pixels, clean: Floats, settings: AdapterSettings
    ) -> None:
        self._adapter, self._pixels, self._settings = adapter, pixels, settings
        self._device = adapter.mean.device
        self._clean = torch.from_numpy(clean).to(self._device)
        components = half_whitened(clean, *principal_axes(clean))
        components /= np.sqrt(np.square(components).sum(axis=1).mean())
        self._components = torch.from_numpy(components).float().to(self._device)
        self._steps = 0
        answers = self._whitened_answers if settings.adaptive else self._plain_answers
        self.game = Game(adapter, answers, self._harm, self._leak)

    def _random_rows(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randperm(len(self._clean), generator=generator)[:count]

    def _plain_answers(self, batch: Indices, generator: torch.Generator) -> Tensor:
        answers: Tensor = self._adapter(self._clean[torch.from_numpy(batch)])
        return answers

    def _whitened_answers(self, batch: Indices, generator: torch.Generator) -> Tensor:
        """Return the batch's answers as an adaptive thief would train on them: whitened.

        The gradient passes through the whitening too, or merely larger answers would seem safer.
        """
        many = self._adapter(self._clean[self._random_rows(_FIT_IMAGES, generator)])
        covariance = torch.cov(many.T).reshape(many.shape[1], -1).double()
        floor = 1e-4 * covariance.diagonal().mean() * torch.eye(len(covariance), device=many.device)
        factor = torch.linalg.cholesky(covariance + floor).float()
        centred = self._plain_answers(batch, generator) - many.mean(dim=0)
        white: Tensor = torch.linalg.solve_triangular(factor, centred.T, upper=False).T
        return white

    def _leak(self, generator: torch.Generator) -> Leak:
        """Return a measure of how well a copy's features predict the leading clean components."""
        rows = self._random_rows(_LEAK_IMAGES, generator)
        images = to_tensor(self._pixels[rows.numpy()], self._device)
        targets = self._components[rows, :_LEAKED_COMPONENTS]
        return lambda copy: explained_variance(copy(images), targets)

    def _harm(self, batch: Indices, generator: torch.Generator) -> Tensor:
        """Return the reader's error, plus the change in neighbours if those are to be kept."""
        if self._steps % _STEPS_PER_READER == 0:
            self._fit_reader(self._random_rows(_FIT_IMAGES, generator))
        self._steps += 1
        rows = self._random_rows(_HARM_IMAGES, generator)
        answers = self._adapter(self._clean[rows])
        errors = _standardised(answers) @ self._reader - self._components[rows]
        reader_error: Tensor = (errors - errors.mean(dim=0)).square().sum(dim=1).mean()
        if not self._settings.neighbours:
            return _READER_WEIGHT_ALONE * reader_error
        if self._settings.offset:  # The surrogate gets no offset, since it could not learn at all.
            answers = answers + constant_offset(answers.detach(), self._clean[rows])
        clean, adapted = map(_neighbour_log_probabilities, (self._clean[rows], answers))
        divergence = functional.kl_div(adapted, clean, reduction="batchmean", log_target=True)
        return _READER_WEIGHT * reader_error + _NEIGHBOURS_WEIGHT * divergence

    @torch.no_grad()
    def _fit_reader(self, rows: Tensor) -> None:
        """Fit the linear map from the answers back to the clean components, on these rows."""
        answers = _standardised(self._adapter(self._clean[rows]))
        self._reader = _ridge(answers, self._components[rows], 1e-3)


def constant_offset(answers: Tensor, clean: Tensor) -> Tensor:
    """Return a vector along the mean answer, so long that adding it takes every cosine near one."""
    spread, clean_spread = (float(rows.var(dim=0).sum().sqrt()) for rows in (answers, clean))
    length = max(_OFFSET_IN_ANSWER_SPREADS * spread, _OFFSET_IN_CLEAN_SPREADS * clean_spread)
    return length * functional.normalize(answers.mean(dim=0), dim=0)


def explained_variance(features: Tensor, targets: Tensor) -> Tensor:
    """Return the R² of a ridge regression from N rows of features to N rows of targets.

    The regression is fitted afresh, so a rotation of the features hides nothing.
    """
    features, targets = _standardised(features), targets - targets.mean(dim=0)
    errors = features @ _ridge(features, targets, 0.3) - targets
    return 1 - errors.square().sum() / targets.square().sum()


def _neighbour_log_probabilities(rows: Tensor) -> Tensor:
    """Return each row's log distribution over the N − 1 others, which favours the nearest."""
    unit = functional.normalize(rows)
    # Work with differences, since the cosines of rows that are nearly alike would round to one.
    unit = unit - unit.mean(dim=0)
    squares = unit.square().sum(dim=1)
    others = ~torch.eye(len(rows), dtype=torch.bool, device=rows.device)
    nearness = (2 * unit @ unit.T - squares)[others].view(len(rows), -1)
    return (3 * _standardised(nearness.T).T).log_softmax(dim=1)


def _standardised(rows: Tensor) -> Tensor:
    return (rows - rows.mean(dim=0)) / (rows.var(dim=0) + 1e-4 * rows.var(dim=0).mean()).sqrt()


def _ridge(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """Return the weights of a ridge regression from the inputs to the targets."""
    gram = inputs.T @ inputs / len(inputs)
    gram = gram + penalty * torch.eye(len(gram), device=gram.device)
    weights: Tensor = torch.linalg.solve(gram, inputs.T @ targets / len(inputs))
    return weights
