"""Steps that make a rival's product from stored vectors, so that no network runs a second time.

Each calls the function that `steal` or `launder` calls, and gives what that bundle would give.
"""

import logging
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typing_extensions import override

from attacker_client.adaptive.regression import fit_ridge
from attacker_client.adaptive.tactics import Comparison, Tactics
from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import find_attack
from attacker_client.laundering.transforms import principal_map
from attacker_client.queries.purchase import Purchase
from attacker_client.settings import TheftSettings
from attacker_client.training_data import Teacher, training_data
from encoderguard.arrays import Floats
from encoderguard.devices import resolve_device
from encoderguard.encoders.bundle import save_bundle
from encoderguard.errors import EncoderGuardError
from encoderguard.evaluation import fit_probe
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import StepContext
from workbench.reproduce.steps.models import ModelStep
from workbench.reproduce.steps.purchases import StealOptions, TacticsOptions
from workbench.reproduce.steps.vectors import EmbedStep, VectorsStep, caching_encoder

logger = logging.getLogger(__name__)

HIDDEN_UNITS = 256
ClassifierKind = Literal["logistic regression", "MLP"]
CLASSIFIERS: tuple[ClassifierKind, ...] = get_args(ClassifierKind)


@dataclass(frozen=True)
class DerivedStep(VectorsStep):
    """A step whose vectors are a function of another step's vectors of the same images."""

    source: VectorsStep

    @property
    @override
    def shown(self) -> ImageSlice:
        return self.source.shown


@dataclass(frozen=True)
class ComparedStep(DerivedStep):
    """Merges two accounts' answers, as `steal --compare-accounts` does.

    Where `steal` would refuse, since nothing of the answers would be left, every vector is zero.
    """

    title_format = "comparing two accounts' answers to {source.shown}"
    description_format = (
        "Compared(first={source}, second={second}, how={how}, directions={directions})"
    )

    second: VectorsStep
    how: Comparison
    directions: int | None = None
    """How many directions of the difference are used, or None for all."""

    @override
    def compute(self, context: StepContext) -> Floats:
        by_account = np.stack([self.source.vectors(context), self.second.vectors(context)])
        images, count = self.shown.load(), len(self.shown)
        purchase = Purchase(images, by_account, count, 2 * count, cut_off=False)
        tactics = Tactics(compare_accounts=self.how, max_differences=self.directions)
        try:
            return training_data(purchase, tactics, None, context.run_options())[1]
        except EncoderGuardError as refusal:
            logger.warning(refusal)
            return np.zeros(by_account.shape[1:])


@dataclass(frozen=True)
class MixedStep(DerivedStep):
    """Takes every second image's vector from `second`, as an index does that outlives a key."""

    title_format = "mixing two sorts of vectors of {source.shown}"
    description_format = "Mixed(first={source}, second={second})"

    second: VectorsStep

    @override
    def compute(self, context: StepContext) -> Floats:
        rows = self.source.vectors(context)
        rows[1::2] = self.second.vectors(context)[1::2]
        return rows


@dataclass(frozen=True)
class CleanedStep(DerivedStep):
    """Passes one account's answers through a thief's tactics, which leaves what it trains on.

    With a `stolen_share`, only that share of the answers is used, and the teacher labels the rest.
    """

    title_format = "cleaning the answers to {source.shown}"
    description_format = "Cleaned(answers={source}, tactics={tactics}, teacher={teacher})"

    tactics: TacticsOptions
    teacher: EmbedStep | None = None
    """A public encoder's embeddings of the same images."""

    @override
    def compute(self, context: StepContext) -> Floats:
        bundle = self.teacher and self.teacher.model.bundle(context)
        tactics = Tactics(teacher=str(bundle) if bundle else None, **self.tactics)
        images, count = self.shown.load(), round(len(self.shown) * tactics.stolen_share)
        answers = self.source.vectors(context)[None, :count]
        purchase = Purchase(images.select(slice(count)), answers, count, count, cut_off=False)
        with ExitStack() as stack:
            teacher = None
            if bundle:
                unbought = images.select(slice(count, None)) if count < len(images) else None
                teacher = Teacher(stack.enter_context(caching_encoder(bundle, context)), unbought)
            run = context.run_options(self.own_seed(context))
            return training_data(purchase, tactics, teacher, run)[1]


@dataclass(frozen=True)
class FrozenCopyStep(DerivedStep):
    """Fits a linear head on a public backbone, as `steal --arch BACKBONE --epochs 0` does.

    `source` is the backbone's embeddings of the images that the copy is then shown.
    """

    title_format = "fitting a head to the answers to {answers.shown}"
    description_format = (
        "Headed(shown={source}, features={features}, answers={answers}, queries={queries})"
    )

    features: VectorsStep
    """The backbone's embeddings of the thief's queries."""
    answers: VectorsStep
    queries: int | None = None
    """How many of the leading answers the head is fitted to, or None for all."""

    @override
    def compute(self, context: StepContext) -> Floats:
        answers = self.answers.vectors(context)[: self.queries]
        head = fit_ridge(self.features.vectors(context)[: len(answers)], answers)
        return np.asarray(head.predict(self.source.vectors(context)))


@dataclass(frozen=True)
class TrainedCopyStep(ModelStep):
    """Trains a copy as `steal` does, on stored answers that a thief has changed."""

    title_format = "training a copy, after {answers.title}"
    description_format = "Imitated(answers={answers}, options={options})"

    answers: VectorsStep
    options: StealOptions

    @override
    def run(self, context: StepContext) -> None:
        images, device = self.answers.shown.load(), resolve_device(context.device)
        settings = TheftSettings(len(images), **self.options)
        copy = copies.train(
            copies.InitialCopy.of(settings.architecture, images, None, device),
            images,
            self.answers.vectors(context),
            find_attack(settings.attack),
            settings.schedule(len(images)),
            seed=self.own_seed(context),
            checkpoint=None,
            progress=context.progress,
        )
        save_bundle(copy, self.bundle(context), force=True)


@dataclass(frozen=True)
class ProjectedStep(DerivedStep):
    """Keeps a copy's leading principal components, as `launder --keep-components` does.

    Without a number of `components`, it whitens and rotates them all, as `launder --whiten` does.
    """

    title_format = "projecting a copy's vectors of {source.shown}"
    description_format = "Rotated(vectors={source}, fit_on={fit_on}, components={components})"

    fit_on: VectorsStep
    """The copy's vectors of the thief's own images."""
    components: int | None = None

    @override
    def compute(self, context: StepContext) -> Floats:
        own, seed = self.fit_on.vectors(context), self.own_seed(context)
        if not own.any():  # An earlier tactic left nothing.
            return self.source.vectors(context)
        matrix = principal_map(own, self.components, whiten=not self.components, seed=seed)
        return self.source.vectors(context) @ matrix


@dataclass(frozen=True)
class ProbabilitiesStep(DerivedStep):
    """Trains a classifier on vectors of labelled images, and leaves its N×K class probabilities.

    `source` is the vectors of the images that it is then shown. The columns are the sorted labels.
    """

    title_format = "training a classifier on the vectors of {training.shown}"
    description_format = "Classified(shown={source}, training={training}, kind={kind})"

    training: VectorsStep
    kind: ClassifierKind

    @override
    def compute(self, context: StepContext) -> Floats:
        rows, labels = self.training.vectors(context), self.training.shown.load().require_labels()
        if self.kind == "logistic regression":
            model = fit_probe(rows, labels)
        else:
            seed = self.own_seed(context) % 2**32
            network = MLPClassifier([HIDDEN_UNITS], early_stopping=True, random_state=seed)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                model = make_pipeline(StandardScaler(), network).fit(rows, labels)
        return np.asarray(model.predict_proba(self.source.vectors(context)))
