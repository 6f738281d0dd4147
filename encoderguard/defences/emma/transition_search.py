"""The strongest transition matrix within what an owner will pay."""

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

LEAD = 0.001
"""By which a sure answer's class beats its partner. It shows in three decimals."""
_RUNGS = 1000


@dataclass(frozen=True)
class Scaled:
    matrix: Floats
    strength: float
    ties: int


class TransitionResult(Frozen):
    transition: Transition
    strength: float
    ties: int
    labelled: bool
    cost: ClassifierCost
    images: int
    """That the cost was measured on."""


def find_transition(
    classifier: Classifier,
    images: ImageSet,
    max_drop: float,
    ties: int,
    effort: float,
    seed: int,
    progress: Progress,
) -> TransitionResult:
    """Three quarters of the images train it and set its strength, and the rest measure it."""
    owned = ClassifiedImages.sample_of(classifier, images, seed, progress)
    quarter = len(owned.images) // 4
    fitted, report = owned.select(slice(quarter, None)), owned.select(slice(quarter))
    flows = learn_flows(
        fitted.images, fitted.clean, effort, seed, classifier.encoder.device, progress
    )
    scaled = scale_flows(flows, fitted, max_drop, ties)
    return TransitionResult(
        transition=Transition(classifier_identity=classifier.head.identity, matrix=scaled.matrix),
        strength=scaled.strength,
        ties=scaled.ties,
        labelled=owned.is_labelled,
        cost=report.cost(report.clean @ scaled.matrix),
        images=quarter,
    )


def tying(clean: Floats, size: int) -> Floats:
    """Classes that are confused share their probability, in groups of at least `size`.

    The likeliest of a group stays ahead in every answer, so this costs little accuracy.
    """
    count = clean.shape[1]
    confusion, left = clean.T @ clean * (1 - np.eye(count)), list(range(count))
    shared = np.zeros((count, count))
    for places in np.array_split(left, max(1, count // size)):
        group = [left.pop(confusion[np.ix_(left, left)].max(axis=1).argmax())]
        while len(group) < len(places):
            group.append(left.pop(confusion[np.ix_(group, left)].sum(axis=0).argmax()))
        shared[np.ix_(group, group)] = 1 / len(group)
    matrix: Floats = LEAD * np.eye(count) + (1 - LEAD) * shared
    return matrix


def scale_flows(flows: Floats, owned: ClassifiedImages, max_drop: float, ties: int) -> Scaled:
    """T = ((1 − s) I + s · flows) · tying. Ties that alone cost too much are made smaller."""
    identity: Floats = np.eye(len(flows))
    last = identity
    ties = min(ties, len(flows))
    while ties > 1:
        if owned.allows(
            owned.clean @ (tied := tying(owned.clean, ties)).astype(np.float32), max_drop
        ):
            last = tied
            break
        ties -= 1

    def matrix(strength: float) -> Floats:
        product: Floats = ((1 - strength) * identity + strength * flows) @ last
        return product.astype(np.float32)

    def is_allowed(strength: float) -> bool:
        return owned.allows(owned.clean @ matrix(strength), max_drop)

    # Past this, a class would lose even its surest images to the one that it sends most to.
    strengths = np.linspace(0, 1 / (1 + float(flows.max())) - LEAD, _RUNGS).tolist()
    strength = strongest_allowed(strengths, is_allowed, silent) or 0
    return Scaled(matrix(strength), strength, ties)
