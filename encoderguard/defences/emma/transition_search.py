"""Finding the strongest transition matrix whose cost to customers is within the owner's limit."""

from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.classifiers.classifier import Classifier
from encoderguard.defences.classifier_cost import ClassifiedImages, ClassifierCost
from encoderguard.defences.emma.transition import Transition
from encoderguard.defences.emma.transition_game import learn_flows
from encoderguard.defences.utility import strongest_allowed
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent
from encoderguard.storage.records import Frozen

# The probability by which a sure class beats those tied with it. It shows in three decimals.
_LEAD = 0.001
_STRENGTH_STEPS = 1000


@dataclass(frozen=True)
class ScaledMatrix:
    """A K×K transition matrix, with the strength s and the size of tied groups that it has."""

    matrix: Floats
    strength: float
    ties: int


class TransitionResult(Frozen):
    """The transition matrix that the search chose, and what it costs customers."""

    transition: Transition
    strength: float
    """The share s of each class's probability that flows to other classes."""
    ties: int
    """The least number of classes in a tied group, which is 1 where none are tied."""
    labelled: bool
    """Whether the cost was measured against labels, and not against the clean top classes."""
    cost: ClassifierCost
    images: int
    """The number of images on which the cost was measured."""


def find_transition(
    classifier: Classifier,
    images: ImageSet,
    max_drop: float,
    ties: int,
    effort: float,
    seed: int,
    progress: Progress,
) -> TransitionResult:
    """Learn a transition matrix, as strong as it can be within `max_drop` points of accuracy.

    Three quarters of the images train it and set its strength, and the rest measure its cost.
    """
    sample = ClassifiedImages.sample_of(classifier, images, seed, progress)
    quarter = len(sample.images) // 4
    fitted, report = sample.select(slice(quarter, None)), sample.select(slice(quarter))
    flows = learn_flows(
        fitted.images, fitted.clean, effort, seed, classifier.encoder.device, progress
    )
    scaled = scale_flows(flows, fitted, max_drop, ties)
    return TransitionResult(
        transition=Transition(classifier_identity=classifier.head.identity, matrix=scaled.matrix),
        strength=scaled.strength,
        ties=scaled.ties,
        labelled=sample.is_labelled,
        cost=report.cost(report.clean @ scaled.matrix),
        images=quarter,
    )


def tie_matrix(clean: Floats, size: int) -> Floats:
    """Return the K×K matrix that makes classes nearly tie, in groups of at least `size`.

    Classes that the N×K clean probabilities confuse are grouped, and share their probability. The
    likeliest of a group stays ahead in every answer, so this costs little accuracy.
    """
    count = clean.shape[1]
    confusion, ungrouped = clean.T @ clean * (1 - np.eye(count)), list(range(count))
    shared = np.zeros((count, count))
    for part in np.array_split(ungrouped, max(1, count // size)):
        group = [ungrouped.pop(confusion[np.ix_(ungrouped, ungrouped)].max(axis=1).argmax())]
        while len(group) < len(part):
            group.append(ungrouped.pop(confusion[np.ix_(group, ungrouped)].sum(axis=0).argmax()))
        shared[np.ix_(group, group)] = 1 / len(group)
    matrix: Floats = _LEAD * np.eye(count) + (1 - _LEAD) * shared
    return matrix


def scale_flows(
    flows: Floats, sample: ClassifiedImages, max_drop: float, ties: int
) -> ScaledMatrix:
    """Return T = ((1 − s) I + s · flows) · G, with the largest s that keeps within `max_drop`.

    G ties classes in groups of `ties`, or in smaller groups if those alone would cost too much.
    """
    identity: Floats = np.eye(len(flows))
    tied, ties = identity, min(ties, len(flows))
    while ties > 1:
        candidate = tie_matrix(sample.clean, ties)
        if sample.allows(sample.clean @ candidate.astype(np.float32), max_drop):
            tied = candidate
            break
        ties -= 1

    def matrix(strength: float) -> Floats:
        product: Floats = ((1 - strength) * identity + strength * flows) @ tied
        return product.astype(np.float32)

    def is_allowed(strength: float) -> bool:
        return sample.allows(sample.clean @ matrix(strength), max_drop)

    # At any greater s, a class would lose even its surest images to the class it sends most to.
    strengths = np.linspace(0, 1 / (1 + float(flows.max())) - _LEAD, _STRENGTH_STEPS).tolist()
    strength = strongest_allowed(strengths, is_allowed, silent) or 0
    return ScaledMatrix(matrix(strength), strength, ties)
