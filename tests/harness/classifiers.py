"""Transition matrices that are made up for tests."""

import numpy as np

from encoderguard.defences.emma.transition import Transition


def to_the_next_class(classifier, share):
    identity = np.eye(len(classifier.head.classes))
    matrix = (1 - share) * identity + share * np.roll(identity, 1, axis=1)
    return Transition(classifier_identity=classifier.head.identity, matrix=matrix)
