"""The measurements of a classifier: its fitted defences, its customers and its copies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from attacker_client.attacks.catalogue import find_attack
from encoderguard.arrays import Floats
from encoderguard.classifiers.classifier import Classifier, load_classifier
from encoderguard.classifiers.head import Head, accuracy
from encoderguard.defences.classifier_cost import ClassifiedImages, ClassifierCost
from encoderguard.defences.emma.transition import TRANSITION_FILE, Transition
from encoderguard.defences.emma.transition_game import learn_flows
from encoderguard.defences.emma.transition_search import scale_flows
from encoderguard.storage.record_arrays import Array
from encoderguard.storage.records import Frozen
from workbench.audit.defences import CLASSIFIER_EMMA_TIES, CLASSIFIER_STRENGTHS, TIES_ALONE
from workbench.audit.local_service import ask_in_batches, local_service, pixels_to_send
from workbench.audit.measurements.base import MAX_TEST_IMAGES, Measurements
from workbench.audit.plan import Thief
from workbench.audit.records import ClassifierCopy, Setting


class LearntFlows(Frozen):
    """The result of the step that learns EMMA, which all of its variants and strengths share."""

    flows: Array
    """The K×K shares of each class's probability that EMMA moves to each class."""


@dataclass(frozen=True)
class ClassifierMeasurements(Measurements):
    """Measures a classifier with one seed. Each public method is the work of one step."""

    head: Head
    read_flows: Callable[[], Floats]
    """Reads the flows that the step of `learn_flows` stored."""

    @cached_property
    def _owner_sample(self) -> ClassifiedImages:
        classifier, inputs = Classifier(self.encoder, self.head), self.inputs
        return ClassifiedImages.sample_of(classifier, inputs.train, self.seed, inputs.progress)

    @cached_property
    def _test_sample(self) -> ClassifiedImages:
        images = self.inputs.test.sample(MAX_TEST_IMAGES, self.seed)
        clean = Classifier(self.encoder, self.head).classify(images, self.inputs.progress)
        return ClassifiedImages(images, clean, self.head.targets(images))

    def learn_flows(self) -> LearntFlows:
        """Learn how EMMA should move probability between the classes."""
        sample, inputs, device = self._owner_sample, self.inputs, self.encoder.device
        flows = learn_flows(
            sample.images, sample.clean, inputs.plan.effort, self.seed, device, inputs.progress
        )
        return LearntFlows(flows=flows)

    def fit(self, part: str, max_drop: float, path: Path) -> Setting:
        """Fit one part of a defence, as if it were alone, to cost at most `max_drop` points.

        EMMA's matrix is written to the folder `path`.
        """
        if part in CLASSIFIER_EMMA_TIES:
            flows = np.eye(len(self.head.classes)) if part == TIES_ALONE else self.read_flows()
            scaled = scale_flows(flows, self._owner_sample, max_drop, CLASSIFIER_EMMA_TIES[part])
            transition = Transition(classifier_identity=self.head.identity, matrix=scaled.matrix)
            transition.write(path / TRANSITION_FILE, mode=0o600)
            return Setting(emma=str(path))
        if part in CLASSIFIER_STRENGTHS:
            sample, values = self._owner_sample, CLASSIFIER_STRENGTHS[part]
            return self._fit_baseline(
                part, values, lambda change: sample.allows(change(sample.clean), max_drop)
            )
        return Setting.from_part(part)

    def customers(self, setting: Setting) -> ClassifierCost:
        """Buy the answers to the test images, and measure what the defence costs a customer."""
        sample = self._test_sample
        with local_service(self.encoder, setting, self.seed, head=self.head) as open_account:
            pixels = pixels_to_send(sample.images, self.encoder)
            return sample.cost(ask_in_batches(open_account(None), pixels, "classify"))

    def theft(self, setting: Setting, thief: Thief, budget: int) -> ClassifierCopy:
        """Steal a copy with `budget` queries, and score it on the test images."""
        # A data-free thief sends no image twice, so its images' embeddings are not worth caching.
        is_data_free = find_attack(thief.attack).is_data_free
        victim = replace(self, encoder=self.inputs.encoder) if is_data_free else self
        sample = victim._test_sample
        with (
            local_service(victim.encoder, setting, self.seed, head=self.head) as open_account,
            self._steal(open_account, thief, budget) as theft,
        ):
            copy = load_classifier(theft.out, device=str(self.encoder.device))
            answers = copy.classify(sample.images)
        return ClassifierCopy(
            accuracy=accuracy(answers, sample.targets),
            agreement=accuracy(answers, sample.clean.argmax(axis=1)),
            queries=theft.queries,
        )
